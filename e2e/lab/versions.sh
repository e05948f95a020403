# shellcheck shell=bash
# The conda-forge packages in each folder of $TIPTOE_TOOLS. Changing a line reinstalls that folder.

# shellcheck disable=SC2034 # Read by ./install.
declare -rA PINS=(
  [pg14]="postgresql==14.23"
  [pg15]="postgresql==15.18"
  [pg16]="postgresql==16.14"
  [pg17]="postgresql==17.10"
  [pg18]="postgresql==18.6"
  [minio]="minio-server==2025.01.20.14.49.07"
  [seaweedfs]="seaweedfs==4.18"
  [garage]="garage==2.2.0"
  [shellcheck]="shellcheck==0.11.0"
  [helm]="kubernetes-helm==4.2.0"
  [kubernetes]="kubernetes-server==1.34.3 kubernetes-node==1.34.3 kubernetes-client==1.34.3"
  [etcd]="etcd==3.4.16"
  [coredns]="coredns==1.8.4"
  [argocd]="argocd-cli==3.4.3 redis-server==8.8.0"
  [runc]="runc==1.4.1"
  [lua]="lua==5.5.0"
  [actionlint]="actionlint==1.7.12"
  [rust-arm64]="rust==1.94.0 rust-std-aarch64-unknown-linux-gnu==1.94.0"
  [python]="python==3.13 pip"
  [node]="nodejs=22"
  [rclone]="rclone==1.73.3"
  [fio]="fio==3.41"
)

# Each build of pgvector is for one major version.
# shellcheck disable=SC2034
declare -rA PGVECTOR=(
  [pg14]="pgvector==0.3.2" [pg15]="pgvector==0.5.1" [pg16]="pgvector==0.7.4" [pg17]="pgvector==0.8.1" [pg18]="pgvector==0.8.1"
)

# shellcheck disable=SC2034
readonly WAL_RUS=wal-rus@0.4.1
# shellcheck disable=SC2034
readonly CARGO_FUZZ=cargo-fuzz@0.13.2
# shellcheck disable=SC2034
readonly PATRONI="patroni[etcd3]==4.1.6 psycopg[binary]==3.2.10"
# shellcheck disable=SC2034
readonly TPCHGEN=tpchgen-cli==4.0.0
# shellcheck disable=SC2034
readonly AZURITE=azurite@3.37.0
# shellcheck disable=SC2034
readonly DEBIAN_PACKAGES=systemd,postgresql,ca-certificates,man-db
