# shellcheck shell=bash
# Builds the lab's images from local files, as archives in $STATE/images that containerd imports.

readonly PRODUCT_BINARIES=(tiptoe-static tiptoe-operator)

require_binaries() {
  local binary
  [[ -n ${TIPTOE_BIN:-} ]] || die "TIPTOE_BIN must name the directory that holds ${PRODUCT_BINARIES[*]}"
  for binary in "${PRODUCT_BINARIES[@]}"; do
    [[ -x $TIPTOE_BIN/$binary ]] || die "$TIPTOE_BIN has no $binary"
  done
}

build_images() {
  local stamp
  build_pause_image
  build_tiptoe_image
  stamp=$(cat "$TIPTOE_TOOLS/pg18/.stamp" "${BASH_SOURCE[0]}" | sha256sum)
  provide postgres-image "$stamp" build_postgres_image
  ln -s "$TIPTOE_TOOLS/postgres-image/postgres.tar" "$STATE/images/"
}

# pack_image NAME WORK USER PATH COMMAND...: makes WORK/NAME.tar, in `docker save` form, of WORK/root.
pack_image() {
  local name=$1 work=$2 user=$3 path=$4 digest
  shift 4
  tar -C "$work/root" -cf "$work/layer.tar" .
  digest=$(openssl dgst -sha256 -r "$work/layer.tar")
  printf '%s\n' "$@" | jq --raw-input --null-input --arg user "$user" --arg path "$path" --arg digest "${digest%% *}" '{
    architecture: "amd64",
    os: "linux",
    config: {User: $user, Env: ["PATH=\($path)"], Cmd: [inputs]},
    rootfs: {type: "layers", diff_ids: ["sha256:\($digest)"]}
  }' >"$work/config.json"
  jq --null-input --arg tag "localhost/$name:dev" \
    '[{Config: "config.json", RepoTags: [$tag], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  tar -C "$work" --remove-files -cf "$work/$name.tar" manifest.json config.json layer.tar
  rm -r "$work/root"
}

add_busybox() {
  local root=$1 applet
  install -D "$TIPTOE_TOOLS/bin/busybox" "$root/bin/busybox"
  for applet in $(busybox --list); do
    [[ -e $root/bin/$applet ]] || ln "$root/bin/busybox" "$root/bin/$applet"
  done
}

build_pause_image() {
  install -D "$TIPTOE_TOOLS/bin/busybox" "$STATE/images/root/bin/busybox"
  # Like the real one, it reaps the orphans of a pod that shares its process namespace.
  pack_image pause "$STATE/images" 65535:65535 /bin busybox sh -c 'while :; do busybox sleep 86400 & wait; done'
}

# By the Dockerfile, with this machine's build in place of its first stage, whose base image is in a registry.
build_tiptoe_image() {
  local work=$STATE/tiptoe-image binary
  rm -rf "$work"
  mkdir -p "$work/bin"
  for binary in "${PRODUCT_BINARIES[@]}"; do
    strip -o "$work/bin/${binary%-static}" "$TIPTOE_BIN/$binary"
  done
  "$LAB_SOURCE/../../image/rootfs" "$work/build/rootfs" "$work"/bin/*
  unshare --net buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs build --quiet \
    --isolation chroot --pull-never --file "$LAB_SOURCE/../../Dockerfile" --build-context "build=$work/build" \
    --tag "docker-archive:$work/tiptoe.tar:localhost/tiptoe:dev" "$work/bin" >/dev/null
  mv "$work/tiptoe.tar" "$STATE/images/"
  rm -r "$work"
}

# add_tool ROOT NAME FOLDER...: copies folders of a tool, and this machine's libraries that its programs need.
add_tool() {
  local root=$1 prefix=$TIPTOE_TOOLS/$2 library
  shift 2
  # At the same path as outside, because conda writes that path into the binaries.
  mkdir -p "$root$prefix"
  tar -C "$prefix" -c --exclude='*.a' --exclude={doc,man,terminfo,pgxs} "$@" | tar -x -C "$root$prefix"
  while read -r library; do
    [[ $library == "$prefix"/* ]] || install -D "$library" "$root$library"
  done < <(find "$prefix" \( -path "$prefix/bin/*" -o -name '*.so' \) -exec ldd {} + 2>/dev/null |
    grep -oP '\s\K/.*(?= \(0x)' | sort -u)
}

add_postgres() {
  local root=$1
  add_busybox "$root"
  install -d --mode=1777 "$root/tmp"
  mkdir -p "$root/etc"
  printf '%s\n' root:x:0:0::/:/bin/sh postgres:x:999:999::/tmp:/bin/sh >"$root/etc/passwd"
  printf '%s\n' root:x:0: postgres:x:999: >"$root/etc/group"
  add_tool "$root" pg18 bin lib share ssl
}

build_postgres_image() {
  local work=$1
  add_postgres "$work/root"
  pack_image postgres "$work" 999:999 "$TIPTOE_TOOLS/pg18/bin:/bin" postgres
}

build_patroni_image() {
  local work=$1
  add_postgres "$work/root"
  add_tool "$work/root" patroni bin lib
  pack_image patroni "$work" 999:999 "$TIPTOE_TOOLS/pg18/bin:$TIPTOE_TOOLS/patroni/bin:/bin" patroni
}
