# Brings the CloudNativePG Cluster orders back from its bucket, at a chosen time, and protects it again.
# The namespace needs the Secrets s3-keys and orders-login. The password in the second may be a new one.
apiVersion: tiptoe.dev/v1alpha1
kind: BackupPolicy
metadata: {name: orders, namespace: db}
spec:
  schedule: "0 3 * * *"
  source:
    podSelector:
      matchLabels:
        cnpg.io/cluster: orders
        cnpg.io/podRole: instance          # not poolers or Jobs
    oneCluster: true
  postgres:
    secretRef: {name: orders-login}        # also the managed role's passwordSecret
    sslMode: require
  wal: {enabled: true}
  storage:
    s3:
      bucket: backups
      prefix: orders
      endpoint: https://s3.example.com     # omit on AWS
      secretRef: {name: s3-keys}           # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY; omit with IRSA or Pod Identity
---
apiVersion: tiptoe.dev/v1alpha1
kind: Clone
metadata: {name: orders-then, namespace: db}
spec:
  policyRef: {name: orders}
  image: registry.example.com/postgresql:18    # the Cluster's
  target: {time: "2026-03-01T14:30:00Z"}       # omit for the latest point
  loginSecretRef: {name: orders-login}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: orders, namespace: db}
spec:
  instances: 3
  imageName: registry.example.com/postgresql:18
  storage: {size: 1Gi}
  managed:
    roles:
      - {name: tiptoe, login: true, replication: true, inRoles: [pg_read_all_settings], passwordSecret: {name: orders-login}}
  bootstrap:
    pg_basebackup: {source: then}
  externalClusters:
    - name: then
      connectionParameters: {host: orders-then, user: tiptoe, dbname: postgres, sslmode: disable}
      password: {name: orders-login, key: password}
