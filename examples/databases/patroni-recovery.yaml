# Brings the Patroni cluster orders back from its bucket, at a chosen time, and protects it again.
# The namespace needs the Secrets s3-keys, orders-login with the password that the role tiptoe had then, and
# orders-passwords, whose PATRONI_SUPERUSER_PASSWORD and PATRONI_REPLICATION_PASSWORD may be new ones.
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
---
apiVersion: v1
kind: ConfigMap
metadata: {name: orders-patroni, namespace: db}
data:
  patroni.yaml: |
    scope: orders
    kubernetes:
      labels: {application: patroni}
    restapi: {listen: "0.0.0.0:8008"}
    bootstrap:
      method: tiptoe                       # initdb, for a cluster that starts empty
      tiptoe:
        command: /tools/tiptoe restore
        target-time: "2026-03-01 14:30:00+00"
        archive-mode: keep
        keep_existing_recovery_conf: true
      initdb: [{encoding: UTF8}]
      dcs:
        postgresql: {use_pg_rewind: true}
    postgresql:
      listen: 0.0.0.0:5432
      data_dir: /var/lib/postgresql/data
      pgpass: /tmp/pgpass
      create_replica_methods: [tiptoe, basebackup]
      tiptoe:
        command: /tools/tiptoe restore --standby
      authentication:
        superuser: {username: postgres}
        replication: {username: replicator}
      pg_hba:
        - local all all trust
        - host all all all scram-sha-256
        - host replication replicator all scram-sha-256
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: orders, namespace: db}
spec:
  replicas: 3
  selector:
    matchLabels: {application: patroni, cluster-name: orders}
  template:
    metadata:
      labels: {application: patroni, cluster-name: orders}
    spec:
      serviceAccountName: orders
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      initContainers:
        - name: tiptoe
          image: registry.example.com/tiptoe:0.2.0    # the operator's
          command: [tiptoe, copy-self, /tools/tiptoe]
          volumeMounts: [{name: tools, mountPath: /tools}]
      containers:
        - name: postgres
          image: registry.example.com/patroni:18      # yours, with Patroni and PostgreSQL
          command: [patroni, /etc/patroni/patroni.yaml]
          envFrom:
            - secretRef: {name: orders-passwords}
            - secretRef: {name: s3-keys}
          env:
            - {name: TIPTOE_REPO, value: "s3://backups/orders"}
            - {name: AWS_ENDPOINT_URL, value: "https://s3.example.com"}
            - {name: PATRONI_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: PATRONI_KUBERNETES_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: PATRONI_POSTGRESQL_CONNECT_ADDRESS, value: "$(POD_IP):5432"}
            - {name: PATRONI_RESTAPI_CONNECT_ADDRESS, value: "$(POD_IP):8008"}
          readinessProbe: {httpGet: {path: /readiness, port: 8008}, periodSeconds: 3}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql}
            - {name: configuration, mountPath: /etc/patroni}
            - {name: tools, mountPath: /tools}
      volumes:
        - {name: configuration, configMap: {name: orders-patroni}}
        - {name: tools, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: orders, namespace: db}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: orders, namespace: db}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [create, delete, get, list, patch, update, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, patch, update, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: orders, namespace: db}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: orders}
subjects: [{kind: ServiceAccount, name: orders}]
