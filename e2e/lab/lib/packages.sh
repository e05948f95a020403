# shellcheck shell=bash
# Gets conda and Debian packages.
#
# A folder of $TIPTOE_TOOLS counts as installed only if its .stamp says what was asked for. The
# stamp is written last, so an interrupted run leaves a folder that the next run starts afresh.

has_stamp() {
  local folder=$1 stamp=$2
  [[ -f $folder/.stamp && $(<"$folder/.stamp") == "$stamp" ]]
}

# provide NAME STAMP COMMAND...: unless NAME is installed, runs COMMAND... FOLDER to make it.
provide() {
  local name=$1 stamp=$2
  local folder=$TIPTOE_TOOLS/$name
  shift 2
  if has_stamp "$folder" "$stamp"; then
    return
  fi
  mkdir -p "$TIPTOE_TOOLS" 2>/dev/null || true
  [[ -w $TIPTOE_TOOLS ]] || die "cannot install $name: $TIPTOE_TOOLS is not writable"
  (
    flock 9
    if has_stamp "$folder" "$stamp"; then
      exit
    fi
    echo "installing $name" >&2
    rm -f "$folder/.stamp"
    rm -rf "$folder"
    "$@" "$folder"
    echo "$stamp" >"$folder/.stamp"
  ) 9>"$TIPTOE_TOOLS/.lock"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
  local output
  if ! output=$("$@" 2>&1 </dev/null); then
    tail -n 20 <<<"$output" >&2
    die "failed: $*"
  fi
}

# link_programs FOLDER PROGRAM...: puts programs from a folder of $TIPTOE_TOOLS on PATH.
link_programs() {
  local folder=$1 program
  shift
  for program; do
    if [[ ! $TIPTOE_TOOLS/bin/$program -ef $TIPTOE_TOOLS/$folder/$program ]]; then
      mkdir -p "$TIPTOE_TOOLS/bin"
      ln -sfn "../$folder/$program" "$TIPTOE_TOOLS/bin/$program"
    fi
  done
}

# run_conda create|install PINS FOLDER
run_conda() {
  local pins conda
  read -ra pins <<<"$2"
  conda=$(type -P micromamba || type -P mamba || type -P conda) ||
    die "cannot install $2: none of micromamba, mamba and conda is on PATH"
  quietly "$conda" "$1" --yes --prefix "$3" --override-channels -c conda-forge "${pins[@]}"
}

# conda_create PINS FOLDER
conda_create() {
  run_conda create "$@"
}

# apt_prepare WHAT: makes sure that apt can fetch WHAT.
apt_prepare() {
  type -P apt-get >/dev/null || die "cannot install $*: apt-get is missing"
  ((EUID == 0)) || die "cannot install $*: that needs root"
  quietly apt-get update
}

# apt_require PROGRAM=PACKAGE...: installs the packages whose program (or absolute path) is missing.
apt_require() {
  local pair missing=()
  for pair; do
    if [[ $pair == /* && -e ${pair%=*} ]] || type -P "${pair%=*}" >/dev/null; then
      continue
    fi
    missing+=("${pair#*=}")
  done
  if ((${#missing[@]} == 0)); then
    return
  fi
  apt_prepare "${missing[@]}"
  echo "installing ${missing[*]}" >&2
  # None of these is a daemon, but some bring timers. Offline, systemctl starts nothing.
  local -x SYSTEMD_OFFLINE=1 NEEDRESTART_SUSPEND=1 DEBIAN_FRONTEND=noninteractive
  # After an interrupted run, apt refuses to work until this is done.
  quietly dpkg --configure --pending
  quietly apt-get install --yes --no-install-recommends --no-remove "${missing[@]}"
}

# apt_closure PACKAGE...: prints the packages, and what they need that this machine lacks.
apt_closure() {
  printf '%s\n' "$@"
  # An old version in brackets marks an upgrade: the machine has that package.
  apt-get install --simulate --no-install-recommends "$@" | awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }'
}

# apt_unpack FOLDER PACKAGE...: unpacks without installing, so that no service is set up and nothing
# is removed for a conflict (as Docker's containerd would be). All files land in FOLDER/usr or /boot.
apt_unpack() {
  local folder=$1 name deb
  shift
  mkdir -p "$folder/debs"
  for name in bin sbin lib; do
    mkdir -p "$folder/usr/$name"
    ln -s "usr/$name" "$folder/$name"
  done
  quietly env --chdir="$folder/debs" apt-get download "$@"
  for deb in "$folder"/debs/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$folder"
  done
  rm -r "$folder/debs"
}
