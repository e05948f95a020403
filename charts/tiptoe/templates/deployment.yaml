apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tiptoe.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "tiptoe.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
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
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tiptoe.selector" . | nindent 14 }}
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
            - --image-pull-policy={{ .Values.image.pullPolicy }}
            - --priority-class={{ include "tiptoe.name" . }}-backup
            - --shipper-priority-class={{ include "tiptoe.name" . }}-wal
            - --lease={{ include "tiptoe.name" . }}
            - --listen=0.0.0.0:8080
            - --max-backups={{ .Values.backups.max | int }}
            - --max-backups-per-node={{ .Values.backups.maxPerNode | int }}
            - --start-spread={{ .Values.backups.startSpreadSeconds | int }}
            {{- with .Values.drillImage }}
            - {{ printf "--drill-image=%s" . | quote }}
            {{- end }}
            {{- range .Values.namespaces }}
            - {{ printf "--namespace=%s" . | quote }}
            {{- end }}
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
          env:
            - {name: TIPTOE_IMAGE, value: {{ include "tiptoe.image" . | quote }}}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, periodSeconds: 3}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
