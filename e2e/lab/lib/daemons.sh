# shellcheck shell=bash
# Starts the lab's daemons and waits for them. Each has a name, a log in $LOGS and a PID in $STATE.

# Raise it on a slow machine.
readonly PATIENCE_SECONDS=${TIPTOE_LAB_PATIENCE_SECONDS:-180}

LAB_PATH=$TIPTOE_TOOLS/bin:$TIPTOE_TOOLS/kubernetes/bin:$TIPTOE_TOOLS/containerd/usr/bin
LAB_PATH+=:/usr/sbin:/usr/bin:/sbin:/bin:$TIPTOE_TOOLS/runc/bin:$TIPTOE_TOOLS/etcd/bin

# The caller's proxies, credentials and kubeconfig must not reach the lab's own programs.
CLEAN_ENV=(env --ignore-environment --default-signal "PATH=$LAB_PATH" AWS_EC2_METADATA_DISABLED=true)

# spawn NAME CGROUP COMMAND...
spawn() {
  local name=$1 cgroup=$2
  shift 2
  # Joining first leaves no moment at which an interrupted `up` has a process that `down` misses.
  (
    cgroup_join "$cgroup"
    cd "$STATE" || exit
    exec setsid "${CLEAN_ENV[@]}" "HOME=$STATE" "$@"
  ) </dev/null &>"$LOGS/$name.log" &
  echo "$!" >"$STATE/pids/$name"
  disown
}

pid_of() {
  cat "$STATE/pids/$1" 2>/dev/null
}

# Looks at the cgroup, since the PID alone may by now be another process's.
is_running() {
  local pid
  pid=$(pid_of "$1") && cgroup_contains "$pid" && [[ -e /proc/$pid/ns/net ]]
}

# fail_with_log NAME MESSAGE
fail_with_log() {
  tail -n 25 "$LOGS/$1.log" >&2
  die "$2; above is the end of $LOGS/$1.log"
}

# await NAME WHAT COMMAND...: repeats the command until it succeeds, or the daemon NAME gives out.
await() {
  local name=$1 what=$2 deadline=$((SECONDS + PATIENCE_SECONDS))
  shift 2
  until "$@" &>"$STATE/last-check"; do
    sleep 0.25
    if [[ ! -e /proc/$(pid_of "$name")/ns/net ]]; then
      fail_with_log "$name" "$name exited while the lab waited for $what"
    fi
    if ((SECONDS >= deadline)); then
      cat "$STATE/last-check" >&2
      fail_with_log "$name" "waited $PATIENCE_SECONDS s for $what"
    fi
  done
}
