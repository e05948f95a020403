# Lets tiptoe's pods reach the database. Apply it only where another NetworkPolicy already restricts ingress to
# these pods: on its own, it shuts out every other client, standbys included.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: orders-from-tiptoe, namespace: db}
spec:
  podSelector: {matchLabels: {app: orders-db}}    # the BackupPolicy's source.podSelector
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {matchLabels: {app.kubernetes.io/managed-by: tiptoe}}
      ports:
        - {protocol: TCP, port: 5432}
