{{- if eq (quote .Values.secretNamespace) (include "narthex.namespace" .) }}
{{- fail "secretNamespace must differ from the namespace of Narthex's pods" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ .Values.secretNamespace | quote }}
  labels: {{- include "narthex.labels" . | nindent 4 }}
  annotations:
    # It holds the operator's own Secrets: tenants' kubeconfigs and clouds' credentials.
    helm.sh/resource-policy: keep
