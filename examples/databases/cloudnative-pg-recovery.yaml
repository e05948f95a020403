# Brings the CloudNativePG Cluster orders back from its bucket, at a chosen time. Apply it together with the policy in
# cloudnative-pg.yaml, in a namespace that has the Secrets orders-login and s3-keys.
apiVersion: tiptoe.dev/v1alpha1
kind: Clone
metadata: {name: orders-then, namespace: db}
spec:
  image: registry.example.com/postgresql:18    # the Cluster's
  target: {time: "2026-03-01T14:30:00Z"}       # omit for the latest point
  storage:
    s3:
      bucket: backups
      prefix: orders
      endpoint: https://s3.example.com
      secretRef: {name: s3-keys}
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
