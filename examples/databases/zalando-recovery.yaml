# Brings the Zalando postgresql orders back from its bucket, at a chosen time, and protects it again.
# The namespace needs only the Secret s3-keys, since the operator makes new passwords.
apiVersion: tiptoe.dev/v1alpha1
kind: BackupPolicy
metadata: {name: orders, namespace: db}
spec:
  schedule: "0 3 * * *"
  source:
    podSelector:
      matchLabels:
        cluster-name: orders
        application: spilo                 # not poolers or logical backups
    oneCluster: true
    owner: 101                             # Spilo starts as root, and runs PostgreSQL as this user
  postgres:
    secretRef: {name: tiptoe.orders.credentials.postgresql.acid.zalan.do}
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
  image: registry.example.com/spilo:4          # the postgresql's
  target: {time: "2026-03-01T14:30:00Z"}       # omit for the latest point
  loginSecretRef: {name: tiptoe.orders.credentials.postgresql.acid.zalan.do}
---
apiVersion: acid.zalan.do/v1
kind: postgresql
metadata: {name: orders, namespace: db}
spec:
  teamId: shop
  dockerImage: registry.example.com/spilo:4
  postgresql: {version: "18"}
  numberOfInstances: 3
  volume: {size: 1Gi}
  users:
    tiptoe: [login, replication]
  # The field `clone` sets the same variables, but takes its password from a Secret that no operator would make.
  env:
    - {name: CLONE_METHOD, value: CLONE_WITH_BASEBACKUP}
    - {name: CLONE_SCOPE, value: orders-then}
    - {name: CLONE_HOST, value: orders-then}
    - {name: CLONE_USER, value: tiptoe}
    - name: CLONE_PASSWORD
      valueFrom: {secretKeyRef: {name: tiptoe.orders.credentials.postgresql.acid.zalan.do, key: password}}
