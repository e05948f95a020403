# shellcheck shell=bash
# The nodes n1 and n2: sets of namespaces on this machine's kernel, each held by inside/node-init.

require_visible_on_nodes() {
  local path
  for path; do
    case $path/ in
      /data/* | /run/* | /var/lib/* | /var/log/*)
        die "the lab cannot use $path: each node has its own /data, /run, /var/lib and /var/log"
        ;;
    esac
  done
}

# Prints the words of a command that enters the node, one on each line.
node_entrance() {
  local pid
  pid=$(pid_of "$1")
  # That process is unshare itself: only its children are in the new PID namespace.
  printf '%s\n' nsenter --target "$pid" --mount --net --uts --ipc --cgroup \
    "--pid=/proc/$pid/ns/pid_for_children" --
}

# in_node NODE COMMAND...
in_node() {
  local enter
  mapfile -t enter < <(node_entrance "$1")
  "${CLEAN_ENV[@]}" "${enter[@]}" "${@:2}"
}

# node_spawn NODE PROGRAM ARGUMENT...
node_spawn() {
  local node=$1 enter
  shift
  mapfile -t enter < <(node_entrance "$node")
  spawn "$node-$1" "$node/system" "${enter[@]}" "$@"
}

node_create() {
  local node=$1
  local directory=$STATE/$node
  write_node_config "$node" "$directory" "$directory"
  cgroup_create "$node"
  cgroup_create "$node/system"
  cgroup_create "$node/pods"

  # A cgroup namespace is rooted where its maker is, so the node starts in its root and then leaves.
  # shellcheck disable=SC2046 # One argument for each hierarchy.
  spawn "$node" "$node" unshare --mount --net --pid --uts --ipc --cgroup --fork \
    "$LAB_SOURCE/inside/node-init" "$node" "$directory" "$LAB_CGROUP/$node" $(cgroup_hierarchies)
  await "$node" "its file systems" test -e "$directory/ready"
  cgroup_move_all "$node" "$node/system"
  cgroup_delegate "$node"
  cgroup_delegate "$node/pods"

  node_connect "$node"
  node_spawn "$node" containerd --config "$directory/containerd.toml"
  await "$node-containerd" "its socket" in_node "$node" test -S /run/containerd/containerd.sock
  node_import "$node" "$STATE"/images/*.tar
}

# There is no default route, so nothing on a node can reach beyond the lab.
node_connect() {
  local node=$1
  in_hub ip link add "$node" master br0 up type veth peer name eth0 netns "$(pid_of "$node")"
  in_hub ip route add "$(node_pod_cidr "$node")" via "$(node_ip "$node")"
  in_node "$node" ip -batch - <<EOF
link set lo up
link set eth0 up
address add $(node_ip "$node")/24 dev eth0
route add $POD_CIDR via $HUB_IP
route add $SERVICE_CIDR via $HUB_IP
EOF
  in_node "$node" sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
}

# node_import NODE ARCHIVE...
node_import() {
  local node=$1 archive
  shift
  for archive; do
    in_node "$node" ctr --namespace k8s.io images import "$archive" >/dev/null ||
      fail_with_log "$node-containerd" "$node could not import $archive"
  done
}

node_start_kubelet() {
  local node=$1
  # --protect-kernel-defaults: fail rather than change a sysctl that node-init did not mask.
  node_spawn "$node" kubelet --config "$STATE/$node/kubelet.yaml" --kubeconfig "$STATE/$node/kubeconfig" \
    --node-ip "$(node_ip "$node")" --protect-kernel-defaults "${KUBELET_NEVER_PULL[@]}"
}

node_await_ready() {
  local node=$1
  await "$node-kubelet" "$node to register" api "/api/v1/nodes/$node"
  # Started any sooner, it would back off for seconds. The size of the conntrack table is machine-wide.
  node_spawn "$node" kube-proxy --kubeconfig "$LAB_KUBECONFIG" --cluster-cidr "$POD_CIDR" \
    --conntrack-max-per-core 0 --oom-score-adj 0
  await "$node-kubelet" "$node to be ready" node_takes_pods "$node"
  await "$node-kube-proxy" "services to work on $node" in_node "$node" \
    curl --silent --show-error --max-time 0.5 --cacert "$STATE/ca.crt" "https://$API_SERVICE_IP/livez"
}

# The kernel frees a node's loop device shortly after its mount namespace has ended.
await_loop_devices_released() {
  local deadline=$((SECONDS + 60)) disk
  for disk in "$STATE"/n*/data.img; do
    while [[ -e $disk && -n $(PATH=$LAB_PATH losetup --associated "$disk") ]]; do
      ((SECONDS < deadline)) || die "a process outside the lab still uses $disk"
      sleep 0.1
    done
  done
}
