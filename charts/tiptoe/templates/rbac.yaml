apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tiptoe.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tiptoe.labels" . | nindent 4 }}
---
# No Secrets, no exec, and no change to any spec.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "tiptoe.name" . }}
  labels: {{- include "tiptoe.labels" . | nindent 4 }}
rules:
  - apiGroups: [tiptoe.dev]
    resources: [backuppolicies]
    verbs: [get, list, watch]
  - apiGroups: [tiptoe.dev]
    resources: [backups]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [tiptoe.dev]
    resources: [backuppolicies/status, backups/status]
    verbs: [patch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # Progress, the Pod Security level, and a service account's opt-in.
  - apiGroups: [""]
    resources: [pods/log, namespaces, serviceaccounts]
    verbs: [get]
  # Only Events say why a pod was refused or a mount failed.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "tiptoe.name" . }}
  labels: {{- include "tiptoe.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "tiptoe.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "tiptoe.name" . }}
    namespace: {{ .Release.Namespace | quote }}
