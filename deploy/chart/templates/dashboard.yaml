{{- if .Values.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: narthex-dashboard
  namespace: {{ include "narthex.namespace" . }}
  labels: {{- merge (dict) .Values.dashboard.labels (include "narthex.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  narthex.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
