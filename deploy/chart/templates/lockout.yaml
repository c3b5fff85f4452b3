{{- if .Values.lockout.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: narthex-lockout
  labels: {{- include "narthex.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces, nodes, pods, services, replicationcontrollers, serviceaccounts, limitranges], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets, replicasets], verbs: [list]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles, clusterrolebindings], verbs: [list]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [get, list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings, mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    verbs: [list]
  {{- range .Values.lockout.parameters }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: narthex-lockout
  labels: {{- include "narthex.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: narthex-lockout}
subjects:
  - {kind: ServiceAccount, name: narthex, namespace: {{ include "narthex.namespace" . }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "narthex.metadata" . | nindent 2 }}
data:
  assumptions.json: {{ dict "apiVersion" "narthex.dev/v1alpha1" "kind" "Assumptions" "assume" .Values.lockout.assume | toJson | quote }}
{{- end }}
