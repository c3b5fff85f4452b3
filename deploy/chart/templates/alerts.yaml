{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: narthex
  namespace: {{ include "narthex.namespace" . }}
  labels: {{- merge (dict) .Values.alerts.labels (include "narthex.labels" . | fromYaml) | toYaml | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
