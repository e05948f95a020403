# shellcheck shell=bash
# The hub: a network namespace with the bridge that the nodes plug into, the control plane and MinIO.

readonly HUB_IP=10.200.0.1
# shellcheck disable=SC2034 # The nodes use it.
readonly POD_CIDR=10.244.0.0/16
readonly SERVICE_CIDR=10.96.0.0/16
readonly API_SERVICE_IP=10.96.0.1
readonly API_URL=https://$HUB_IP:6443
readonly ETCD_URL=http://127.0.0.1:2379
readonly S3_ACCESS_KEY=tiptoe
readonly S3_SECRET_KEY=tiptoe-secret

in_hub() {
  "${CLEAN_ENV[@]}" "HOME=$STATE" nsenter --target "$(pid_of hub)" --net -- "$@"
}

# hub_spawn NAME COMMAND...
hub_spawn() {
  spawn "$1" hub nsenter --target "$(pid_of hub)" --net -- "${@:2}"
}

# api PATH: curl starts far faster than kubectl, which matters in a polling loop.
api() {
  in_hub curl --silent --show-error --fail --max-time 10 --cacert "$STATE/ca.crt" \
    --header "Authorization: Bearer $(<"$STATE/admin.token")" "$API_URL$1"
}

# hub_start NODE...: starts what needs no API server. The nodes are all that may ever join.
hub_start() {
  hub_create_network
  hub_create_credentials "$@"
  hub_spawn etcd etcd --data-dir etcd --listen-client-urls "$ETCD_URL" --advertise-client-urls "$ETCD_URL" \
    --listen-peer-urls http://127.0.0.1:2380
  hub_spawn minio env MINIO_UPDATE=off MINIO_BROWSER=off MINIO_CALLHOME_ENABLE=off \
    "MINIO_ROOT_USER=$S3_ACCESS_KEY" "MINIO_ROOT_PASSWORD=$S3_SECRET_KEY" \
    minio server --address "$HUB_IP:9000" --certs-dir minio-certs minio
  await etcd "etcd to answer" in_hub curl --silent --fail "$ETCD_URL/health"
  hub_spawn apiserver kube-apiserver \
    --etcd-servers "$ETCD_URL" \
    --bind-address "$HUB_IP" \
    --advertise-address "$HUB_IP" \
    --tls-cert-file api.crt \
    --tls-private-key-file api.key \
    --token-auth-file tokens.csv \
    --authorization-mode Node,RBAC \
    --service-account-key-file service-accounts.key \
    --service-account-signing-key-file service-accounts.key \
    --service-account-issuer https://kubernetes.default.svc \
    --service-cluster-ip-range "$SERVICE_CIDR" \
    --kubelet-preferred-address-types InternalIP \
    --allow-privileged
}

hub_create_network() {
  spawn hub hub unshare --net sh -c 'touch hub.ready && exec sleep infinity'
  # Before this, in_hub would configure the machine's own network.
  await hub "its network namespace" test -e "$STATE/hub.ready"
  in_hub ip link set lo up
  # Without an address of its own, a bridge changes address as ports are added.
  in_hub ip link add br0 address 02:00:00:00:00:01 type bridge
  in_hub ip address add "$HUB_IP/24" dev br0
  in_hub ip link set br0 up
  in_hub sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
  # The hub runs no kube-proxy, so it borrows n1's.
  in_hub ip route add "$SERVICE_CIDR" via "$(node_ip n1)"
}

hub_create_credentials() {
  local request=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30) node
  (
    umask 077
    cd "$STATE" || exit
    # Python, and so Patroni, trusts no authority that does not state its key's use.
    quietly "${request[@]}" -subj /CN=lab-ca -keyout ca.key -out ca.crt -addext keyUsage=critical,keyCertSign
    quietly "${request[@]}" -subj /CN=apiserver -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
      -addext basicConstraints=CA:FALSE \
      -addext "subjectAltName=IP:$HUB_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc"
    quietly openssl ecparam -genkey -name prime256v1 -noout -out service-accounts.key
    hub_create_user admin admin system:masters >"$LAB_KUBECONFIG"
    for node; do
      hub_create_user "$node" "system:node:$node" system:nodes >"$node.kubeconfig"
    done
  )
}

# hub_create_user NAME USER GROUP: prints the user's kubeconfig.
hub_create_user() {
  local name=$1 user=$2 group=$3 token
  token=$(openssl rand -hex 16)
  echo "$token" >"$STATE/$name.token"
  echo "$token,$user,$user,$group" >>"$STATE/tokens.csv"
  cat <<EOF
apiVersion: v1
kind: Config
current-context: lab
contexts:
  - name: lab
    context: {cluster: lab, user: $name}
clusters:
  - name: lab
    cluster:
      server: $API_URL
      certificate-authority-data: $(base64 --wrap=0 "$STATE/ca.crt")
users:
  - name: $name
    user: {token: "$token"}
EOF
}

hub_start_controllers() {
  await apiserver "the API server to be ready" api /readyz
  # The short period lifts a new node's not-ready taint sooner. The long grace keeps the emulated
  # node from being declared dead on a busy machine.
  hub_spawn controller-manager kube-controller-manager \
    --kubeconfig "$LAB_KUBECONFIG" \
    --leader-elect=false \
    --secure-port 0 \
    --service-account-private-key-file service-accounts.key \
    --root-ca-file ca.crt \
    --flex-volume-plugin-dir "$STATE/flex" \
    --kube-api-qps 200 \
    --node-monitor-period 1s \
    --node-monitor-grace-period 5m
  hub_spawn scheduler kube-scheduler --kubeconfig "$LAB_KUBECONFIG" --leader-elect=false --secure-port 0
}

# It knows the cluster's Services, and forwards nothing.
hub_start_dns() {
  cat >"$STATE/Corefile" <<EOF
.:53 {
  bind $HUB_IP
  ready 127.0.0.1:8181
  kubernetes cluster.local {
    kubeconfig $LAB_KUBECONFIG lab
  }
}
EOF
  hub_spawn dns "$TIPTOE_TOOLS/coredns/bin/coredns" -conf Corefile
  await dns "its first listing" in_hub curl --silent --fail http://127.0.0.1:8181/ready
}

hub_await_ready() {
  await minio "the bucket to be made" in_hub curl --silent --show-error --fail --max-time 10 --request PUT \
    --aws-sigv4 aws:amz:us-east-1:s3 --user "$S3_ACCESS_KEY:$S3_SECRET_KEY" "http://$HUB_IP:9000/backups"
  # No pod is admitted without the first, and none starts without the second.
  await controller-manager "the default service account" api /api/v1/namespaces/default/serviceaccounts/default
  await controller-manager "the root certificate" api /api/v1/namespaces/default/configmaps/kube-root-ca.crt
  is_running scheduler || fail_with_log scheduler "the scheduler exited"
}
