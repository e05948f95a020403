# shellcheck shell=bash
# What e2e/test and e2e/demo share: the build, a work directory, the cluster, and cleaning up.
# Source it from the top of the repository.

# shellcheck source-path=SCRIPTDIR
source e2e/lab/env.sh

step() {
  printf '\n== %s\n' "$*"
}

require_cargo() {
  command -v cargo >/dev/null || die "cargo is missing: install Rust 1.95 or later, with rustfmt and clippy"
}

# On disk, since /tmp is often in memory, where O_DIRECT does nothing.
make_workspace() {
  # The user that PostgreSQL runs as must be able to enter it.
  (umask 022 && mkdir -p "$TIPTOE_CACHE")
  WORK=$(mktemp -d "$TIPTOE_CACHE/work.XXXXXX")
  chmod 755 "$WORK"
  trap remove_workspace EXIT
  trap 'exit 130' INT TERM
  export TIPTOE_PROJECT=$PWD TIPTOE_BIN=$WORK/bin TIPTOE_SCRATCH=$WORK/scratch TIPTOE_LAB=$WORK/lab
  mkdir -m 755 "$TIPTOE_BIN" "$TIPTOE_SCRATCH"
}

remove_workspace() {
  local pid_file
  if [[ -d $TIPTOE_LAB ]]; then
    e2e/lab/cluster down
  fi
  # Servers that an interrupted run left. A copied pid file names a process that runs elsewhere.
  while IFS= read -r -d '' pid_file; do
    if [[ /proc/$(head -n 1 "$pid_file")/cwd -ef ${pid_file%/*} ]]; then
      kill -QUIT "$(head -n 1 "$pid_file")" || true
    fi
  done < <(find "$TIPTOE_SCRATCH" -name postmaster.pid -print0)
  # A backup that was killed leaves its cgroup, empty.
  rmdir /sys/fs/cgroup/{,cpu/}tiptoe 2>/dev/null || true
  rm -rf --one-file-system "$WORK"
}

# Always the whole workspace, so that every caller shares one set of compiled dependencies.
build_binaries() {
  cargo build --release --locked --workspace
  take_binaries_from "$CARGO_TARGET_DIR/release"
}

take_binaries_from() {
  cp "$1"/{tiptoe,tiptoe-operator,kubectl-tiptoe} "$TIPTOE_BIN"
  image/link-static "$1" "$TIPTOE_BIN/tiptoe-static"
}

in_cluster() {
  e2e/lab/cluster run "$@"
}

# From its package, as users get it. Takes further arguments for helm.
install_chart() {
  helm package charts/tiptoe --destination "$WORK" >/dev/null
  in_cluster helm install tiptoe "$WORK"/tiptoe-*.tgz --namespace tiptoe --create-namespace --wait \
    --set image.repository=localhost/tiptoe,image.tag=dev,image.pullPolicy=Never "$@"
}
