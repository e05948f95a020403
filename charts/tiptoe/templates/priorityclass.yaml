apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "tiptoe.name" . }}-backup
  labels: {{- include "tiptoe.labels" . | nindent 4 }}
description: Backups never preempt a pod, and give way to any ordinary one.
value: -1
preemptionPolicy: Never
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "tiptoe.name" . }}-wal
  labels: {{- include "tiptoe.labels" . | nindent 4 }}
description: WAL shippers never preempt a pod, and no ordinary one preempts them.
value: 0
preemptionPolicy: Never
