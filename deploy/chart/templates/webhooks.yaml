{{- /* Narthex writes the webhooks list. Since no release mentions that field, neither
an upgrade nor a GitOps sync resets it, and an uninstall still removes the objects. */ -}}
{{- range list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}
metadata:
  name: narthex
  labels: {{- include "narthex.labels" $ | nindent 4 }}
{{- end }}
