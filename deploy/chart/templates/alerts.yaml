{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: narthex
  namespace: {{ include "narthex.namespace" . }}
  labels: {{- merge (dict) .Values.alerts.labels (include "narthex.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    {{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
    {{- if or (ne .name "narthex-lockout") $.Values.lockout.enabled }}
    - {{ toYaml . | nindent 6 | trim }}
    {{- end }}
    {{- end }}
{{- end }}
