# Narthex writes the webhooks list. Since no release mentions that field, neither an upgrade nor
# a GitOps sync resets it. The annotation keeps AKS from adding namespace selectors of its own.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: narthex
  annotations: {admissions.enforcer/disabled: "true"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: narthex
  annotations: {admissions.enforcer/disabled: "true"}
