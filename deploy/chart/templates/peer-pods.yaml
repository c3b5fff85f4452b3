{{- if .Values.peerPods.enabled }}
{{- $namespace := include "narthex.namespace" . | trimAll "\"" }}
{{ .Files.Get "files/peer-pod-guards.yaml" | replace "serviceaccount:kube-system:" (printf "serviceaccount:%s:" $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: narthex-peer-pods
  labels: {{- include "narthex.labels" . | nindent 4 }}
rules:
  - {apiGroups: [narthex.dev], resources: [vmpools], verbs: [get, patch]}
  - {apiGroups: [narthex.dev], resources: [podvms], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [narthex.dev], resources: [vmpools/status, podvms/status], verbs: [patch]}
  # The policy narthex-own-writes narrows patch and delete.
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [create, patch, delete]}
  - {apiGroups: [confidentialcontainers.org], resources: [peerpods], verbs: [list, watch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: narthex-peer-pods
  labels: {{- include "narthex.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: narthex-peer-pods}
subjects:
  - {kind: ServiceAccount, name: narthex, namespace: {{ quote $namespace }}}

{{ include "narthex.role" (dict "root" . "name" "narthex-vm-slots" "namespace" (quote $namespace)) }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [narthex-vm-slots], verbs: [get, update]}

{{ include "narthex.role" (dict "root" . "name" "narthex-vm-secrets" "namespace" (quote .Values.secretNamespace)) }}
rules:
  # Credentials, and each VM's user data.
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, delete]}
  # Each VM's intent.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
{{- end }}
