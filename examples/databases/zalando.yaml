# A Zalando postgresql named orders, with that operator's default labels and Secret names.
# docs/databases.md has the login and the way back.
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
