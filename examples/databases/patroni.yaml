# A StatefulSet of Patroni named orders, as in patroni-recovery.yaml.
# docs/databases.md has the login and the way back.
apiVersion: tiptoe.dev/v1alpha1
kind: BackupPolicy
metadata: {name: orders, namespace: db}
spec:
  schedule: "0 3 * * *"
  source:
    podSelector:
      matchLabels:
        application: patroni
        cluster-name: orders
    oneCluster: true
  postgres:
    secretRef: {name: orders-login}
  wal: {enabled: true}
  storage:
    s3:
      bucket: backups
      prefix: orders
      endpoint: https://s3.example.com     # omit on AWS
      secretRef: {name: s3-keys}           # AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY; omit with IRSA or Pod Identity
