# shellcheck shell=bash
# The lab's cgroup, $LAB_CGROUP, on a v1 or a v2 host. Paths here are relative to it.
#
#   hub, run, g1         the control plane, the caller's commands, QEMU
#   n1                   what that node sees as its root cgroup
#   n1/system, n1/pods   the node's own processes, and its kubelet's pods

readonly CGROUP_ROOT=/sys/fs/cgroup
# A runaway test should exhaust the lab, not the machine.
readonly LAB_MEMORY_LIMIT=8G

cgroup_is_v2() {
  [[ -e $CGROUP_ROOT/cgroup.controllers ]]
}

# Prints where each hierarchy is mounted. A hybrid host's v2 mount has no controllers to use.
cgroup_hierarchies() {
  if cgroup_is_v2; then
    echo "$CGROUP_ROOT"
  else
    awk -v root="$CGROUP_ROOT/" '$3 == "cgroup" && index($2, root) == 1 { print $2 }' /proc/mounts
  fi
}

# Prints the lab's directory in each hierarchy that has it.
cgroup_directories() {
  local hierarchy
  for hierarchy in $(cgroup_hierarchies); do
    if [[ -d $hierarchy/$LAB_CGROUP ]]; then
      echo "$hierarchy/$LAB_CGROUP"
    fi
  done
}

cgroup_exists() {
  [[ -n $(cgroup_directories) ]]
}

cgroup_contains() {
  grep -qs "/$LAB_CGROUP/" "/proc/$1/cgroup"
}

cgroup_create() {
  local hierarchy directory file
  for hierarchy in $(cgroup_hierarchies); do
    directory=$hierarchy/$LAB_CGROUP/$1
    mkdir -p "$directory"
    # A v1 cpuset starts empty, and takes no process until it has CPUs and memory nodes.
    if ! cgroup_is_v2 && [[ -e $directory/cpuset.cpus ]]; then
      for file in cpuset.cpus cpuset.mems; do
        cat "$directory/../$file" >"$directory/$file"
      done
    fi
  done
}

# Lets a cgroup's children use its controllers. On v2 it must hold no process itself.
cgroup_delegate() {
  local directory=$CGROUP_ROOT/$LAB_CGROUP/$1
  if cgroup_is_v2; then
    sed -E 's/[^ ]+/+&/g' "$directory/cgroup.controllers" >"$directory/cgroup.subtree_control"
  fi
}

cgroup_create_lab() {
  local controller
  cgroup_create .
  if cgroup_is_v2; then
    # Turning these on for the whole machine is its owner's decision.
    for controller in cpu memory pids; do
      grep -qw "$controller" "$CGROUP_ROOT/cgroup.subtree_control" ||
        die "the lab needs the $controller controller: echo +$controller >$CGROUP_ROOT/cgroup.subtree_control"
    done
    echo "$LAB_MEMORY_LIMIT" >"$CGROUP_ROOT/$LAB_CGROUP/memory.max"
  else
    echo "$LAB_MEMORY_LIMIT" >"$CGROUP_ROOT/memory/$LAB_CGROUP/memory.limit_in_bytes"
  fi
  cgroup_delegate .
  cgroup_create hub
  cgroup_create run
}

# cgroup_join PATH [PID]: moves a process, by default this shell or subshell.
cgroup_join() {
  local path=$1 pid=${2:-$BASHPID} directory
  for directory in $(cgroup_directories); do
    echo "$pid" >"$directory/$path/cgroup.procs"
  done
}

# cgroup_move_all FROM TO
cgroup_move_all() {
  local directories pids pid
  mapfile -t directories < <(cgroup_directories)
  mapfile -t pids <"${directories[0]}/$1/cgroup.procs"
  for pid in "${pids[@]}"; do
    # A short-lived one may have ended meanwhile.
    cgroup_join "$2" "$pid" 2>/dev/null || [[ ! -e /proc/$pid ]]
  done
}

# Repeats until nothing is left, because a process may fork between being listed and being killed.
cgroup_destroy_lab() {
  local deadline=$((SECONDS + 60)) directories pids
  while cgroup_exists; do
    ((SECONDS < deadline)) || die "processes in the cgroup $LAB_CGROUP will not end"
    mapfile -t directories < <(cgroup_directories)
    mapfile -t pids < <(find "${directories[@]}" -name cgroup.procs -exec sort -u {} + 2>/dev/null)
    if ((${#pids[@]} > 0)); then
      kill -KILL "${pids[@]}" 2>/dev/null || true
      cgroup_thaw "${directories[@]}"
      sleep 0.1
    else
      find "${directories[@]}" -depth -type d -delete 2>/dev/null || sleep 0.1
    fi
  done
}

# On v1 a frozen process, such as a paused container's, outlives even SIGKILL.
cgroup_thaw() {
  find "$@" -name freezer.state -exec tee {} + <<<THAWED &>/dev/null || true
}
