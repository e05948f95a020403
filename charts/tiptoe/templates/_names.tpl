{{- define "tiptoe.name" -}}
{{- ternary .Release.Name (printf "%s-tiptoe" .Release.Name) (contains "tiptoe" .Release.Name) | trunc 56 | trimSuffix "-" -}}
{{- end -}}

{{- define "tiptoe.image" -}}
{{- .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion -}}
{{- end -}}

{{- define "tiptoe.selector" -}}
app.kubernetes.io/name: tiptoe
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tiptoe.labels" -}}
{{ include "tiptoe.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}
