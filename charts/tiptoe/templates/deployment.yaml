apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tiptoe.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tiptoe.labels" . | nindent 4 }}
spec:
  # One at a time. Running backups carry on while none is up.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "tiptoe.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tiptoe.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "tiptoe.name" . }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: {{ include "tiptoe.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [tiptoe-operator]
          args:
            - {{ printf "--image=%s" (include "tiptoe.image" .) | quote }}
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --priority-class={{ include "tiptoe.name" . }}-backup
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.imagePullSecrets }}
            - {{ printf "--image-pull-secret=%s" .name | quote }}
            {{- end }}
            {{- range .Values.allowedHostPaths }}
            - {{ printf "--allowed-host-path=%s" . | quote }}
            {{- end }}
            {{- range .Values.hostPathNamespaces }}
            - {{ printf "--host-path-namespace=%s" . | quote }}
            {{- end }}
            {{- if .Values.allowNodeRole }}
            - --allow-node-role
            {{- end }}
            {{- if eq .Values.tuning.ioMode "buffered" }}
            - --buffered
            {{- end }}
            {{- if not .Values.tuning.enabled }}
            - --no-tuning
            {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
