# shellcheck shell=bash
# The virtual machine as node g1. inside/guest-node and inside/guest-command are its other half.

readonly GUEST=g1
readonly GUEST_COMMAND_PORT=7000

guest_join() {
  local directory=$STATE/$GUEST
  local share=$directory/share
  rm -rf "$directory"
  mkdir -p "$share/commands"
  guest_write_config "$share"
  qemu_prepare "$directory"

  # The tap outlives a guest that failed to boot.
  if ! in_hub ip link show "$GUEST" &>/dev/null; then
    in_hub ip tuntap add "$GUEST" mode tap
  fi
  in_hub ip link set "$GUEST" master br0 up
  in_hub ip route replace "$(node_pod_cidr "$GUEST")" via "$(node_ip "$GUEST")"

  # The guest's daemons write their logs to the share; these links put them beside the others.
  ln -sf "$share/containerd.log" "$LOGS/$GUEST-containerd.log"
  ln -sf "$share/kubelet.log" "$LOGS/$GUEST-kubelet.log"
  cgroup_create "$GUEST"
  spawn "$GUEST" "$GUEST" nsenter --target "$(pid_of hub)" --net -- "${QEMU[@]}" \
    -netdev "tap,id=lab,ifname=$GUEST,script=no,downscript=no" -device virtio-net-pci,netdev=lab,romfile=
  await "$GUEST" "its drives and images" test -e "$share/ready"
  await "$GUEST" "the node to be ready (see also $GUEST-kubelet.log)" node_takes_pods "$GUEST"
}

guest_write_config() {
  local share=$1
  write_node_config "$GUEST" "$share" /lab
  cat >>"$share/kubelet.yaml" <<EOF
registerWithTaints: [{key: tiptoe.dev/guest, effect: NoSchedule}]
# There is no kube-proxy here to use them.
makeIPTablesUtilChains: false
EOF
  cp "$STATE"/images/{pause,tiptoe}.tar "$share/"
  cp "$LAB_SOURCE/inside/guest-node" "$share/main"
  cp "$LAB_SOURCE/inside/guest-command" "$share/"
  cat >"$share/node.env" <<EOF
PATH=${LAB_PATH@Q}
NAME=$GUEST
NODE_IP=$(node_ip "$GUEST")
HUB_IP=$HUB_IP
POD_CIDR=$POD_CIDR
SERVICE_CIDR=$SERVICE_CIDR
SERVICE_PROXY_IP=$(node_ip n1)
COMMAND_PORT=$GUEST_COMMAND_PORT
KUBELET_NEVER_PULL=(${KUBELET_NEVER_PULL[*]})
EOF
}

# The command and its output travel as files, and only its name and status over the connection.
# So a daemon that inherits the output does not keep the caller waiting.
guest_run() {
  local directory status
  directory=$(mktemp -d "$STATE/$GUEST/share/commands/XXXXXXXX")
  printf '%s\0' "$@" >"$directory/arguments"
  touch "$directory"/{stdout,stderr}
  status=$(in_hub busybox nc "$(node_ip "$GUEST")" "$GUEST_COMMAND_PORT" <<<"${directory##*/}") || true
  cat "$directory/stdout"
  cat "$directory/stderr" >&2
  [[ $status =~ ^[0-9]+$ ]] || fail_with_log "$GUEST" "the guest did not answer"
  return "$status"
}

guest_import() {
  cp "$1" "$STATE/$GUEST/share/"
  guest_run ctr --namespace k8s.io images import "/lab/${1##*/}" >/dev/null
}
