# shellcheck shell=bash
# What all nodes share, in namespaces or in the guest: addresses, configuration and readiness.

# The kubelet has no setting that forbids pulls, but a rate limit with no burst lets none through:
# a pod whose image is missing fails with "pull QPS exceeded". In the file, 0 would mean the default.
# shellcheck disable=SC2034 # Used where each kubelet is started.
readonly KUBELET_NEVER_PULL=(--registry-qps=1 --registry-burst=0)

node_number() {
  case $1 in
    n*) echo "${1#n}" ;;
    g*) echo 9 ;;
  esac
}

node_ip() {
  echo "10.200.0.1$(node_number "$1")"
}

node_pod_cidr() {
  echo "10.244.$(node_number "$1").0/24"
}

# write_node_config NODE DIRECTORY SEEN_AT: the node itself finds the directory at SEEN_AT.
write_node_config() {
  local node=$1 directory=$2 seen_at=$3
  mkdir -p "$directory/cni"
  cp "$STATE/$node.kubeconfig" "$directory/kubeconfig"

  cat >"$directory/cni/10-pods.conflist" <<EOF
{
  "cniVersion": "1.0.0",
  "name": "pods",
  "plugins": [{
    "type": "bridge",
    "bridge": "cni0",
    "isDefaultGateway": true,
    "hairpinMode": true,
    "ipam": {"type": "host-local", "subnet": "$(node_pod_cidr "$node")"}
  }]
}
EOF

  cat >"$directory/containerd.toml" <<EOF
version = 2
# The first would create /opt/containerd on the machine.
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:dev"
# Lowering an OOM score takes CAP_SYS_RESOURCE, which a sandboxed root may lack.
restrict_oom_score_adj = true
# Loading a profile would change the whole machine.
disable_apparmor = true
cni = { bin_dir = "$TIPTOE_TOOLS/containerd/usr/lib/cni", conf_dir = "$seen_at/cni" }
EOF

  cat >"$directory/kubelet.yaml" <<EOF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
address: $(node_ip "$node")
# Only the lab's own network reaches it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupRoot: /pods
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
maxOpenFiles: $(ulimit -Hn)
resolvConf: ""
# Nothing answers there until the lab is given a DNS server.
clusterDNS: [$HUB_IP]
clusterDomain: cluster.local
volumePluginDir: /var/lib/kubelet/flex
# A collected image could never be pulled again, and a full disk is no reason to evict a test.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
nodeStatusUpdateFrequency: 4s
EOF
}

node_takes_pods() {
  api "/api/v1/nodes/$1" | jq --exit-status '
    any(.status.conditions[]; .type == "Ready" and .status == "True")
    and all(.spec.taints[]?; .key | startswith("node.kubernetes.io/") | not)'
}
