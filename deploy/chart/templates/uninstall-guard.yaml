{{- /* An uninstall must not leave VMs with nobody to delete them. Helm first creates
this ConfigMap, which the API server refuses while there is a pool. That takes no pod,
so it works while Narthex is down. A pool in turn goes only after its VMs. */ -}}
{{- if .Values.peerPods.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: narthex-uninstall
  namespace: {{ include "narthex.namespace" . }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: narthex-uninstall
spec:
  paramKind: {apiVersion: narthex.dev/v1alpha1, kind: VMPool}
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ include "narthex.namespace" . }}}
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [narthex-uninstall]}
  validations:
    - expression: "false"
      reason: Forbidden
      messageExpression: >-
        "the VMPool " + params.metadata.name + " may still have VMs; run 'narthex uninstall' first"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: narthex-uninstall
spec:
  policyName: narthex-uninstall
  validationActions: [Deny]
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
