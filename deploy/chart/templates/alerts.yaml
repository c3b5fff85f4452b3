{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: narthex
  namespace: {{ include "narthex.namespace" . }}
  labels: {{- merge (dict) .Values.alerts.labels (include "narthex.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    {{- $enabled := dict "admission" (include "narthex.admissionEnabled" .) "tenants" .Values.tenants.enabled
      "tenant-proxy" (include "narthex.proxyEnabled" .) "peer-pods" .Values.peerPods.enabled "reports" .Values.lockout.enabled }}
    {{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
    {{- if get $enabled (trimPrefix "narthex-" .name) }}
    - {{ toYaml . | nindent 6 | trim }}
    {{- end }}
    {{- end }}
{{- end }}
