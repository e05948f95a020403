# A stock PostgreSQL on a host path, and the Secrets that examples/policy.yaml names.
apiVersion: v1
kind: Pod
metadata:
  name: orders-db
  labels: {app: orders-db}
spec:
  nodeSelector: {kubernetes.io/hostname: n1}
  terminationGracePeriodSeconds: 1
  securityContext: {runAsUser: 999, runAsGroup: 999}
  initContainers:
    - name: chown
      image: localhost/postgres:dev
      imagePullPolicy: Never
      securityContext: {runAsUser: 0}
      command: [chown, "999:999", /var/lib/postgresql]
      env: &env
        - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: PGHOST, value: /tmp}
      volumeMounts: &mounts
        - {name: data, mountPath: /var/lib/postgresql, subPathExpr: $(NAMESPACE)/$(POD)}
  containers:
    - name: postgres
      image: localhost/postgres:dev
      imagePullPolicy: Never
      command:
        - sh
        - -ec
        - |
          export PGDATA=/var/lib/postgresql/data
          if [ ! -d $PGDATA ]; then
            initdb --no-sync --auth=trust --locale=C
            echo "host postgres tiptoe all scram-sha-256" >>$PGDATA/pg_hba.conf
          fi
          exec postgres -c listen_addresses=0.0.0.0 -c unix_socket_directories=/tmp \
            -c shared_buffers=32MB -c checkpoint_completion_target=0.02
      env: *env
      volumeMounts: *mounts
      readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 1, timeoutSeconds: 10, failureThreshold: 10}
      resources:
        requests: {cpu: 200m, memory: 128Mi}
  volumes:
    - name: data
      hostPath: {path: /data/pods, type: DirectoryOrCreate}
---
apiVersion: v1
kind: Secret
metadata: {name: orders-login}
stringData: {username: tiptoe, password: "s3cr3t: @/%$(x)"}
---
apiVersion: v1
kind: Secret
metadata: {name: s3-keys}
stringData: {AWS_ACCESS_KEY_ID: tiptoe, AWS_SECRET_ACCESS_KEY: tiptoe-secret}
