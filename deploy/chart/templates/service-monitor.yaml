{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: narthex
  namespace: {{ include "narthex.namespace" . }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels (include "narthex.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "narthex.selector" . | nindent 6 }}
  endpoints:
    # A series' own "namespace" is that of the pods it counts.
    - {port: metrics, honorLabels: true}
{{- end }}
