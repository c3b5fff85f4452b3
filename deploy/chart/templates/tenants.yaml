{{- if .Values.tenants.enabled }}
{{- $namespace := include "narthex.namespace" . | trimAll "\"" }}
{{ .Files.Get "files/tenant-guards.yaml" | replace "serviceaccount:kube-system:" (printf "serviceaccount:%s:" $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: narthex-tenants
  labels: {{- include "narthex.labels" . | nindent 4 }}
rules:
  - {apiGroups: [narthex.dev], resources: [tenants, tenants/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods, services, persistentvolumeclaims, nodes, events], verbs: [list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses, servicecidrs], verbs: [get, list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], resourceNames: [narthex-tenant], verbs: [list, watch]}
  - {apiGroups: [""], resources: [serviceaccounts], resourceNames: [narthex-tenant], verbs: [list, watch]}
  # The policy narthex-tenants narrows these to tenants' addresses and namespaces.
  - {apiGroups: [networking.k8s.io], resources: [ipaddresses], verbs: [create, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [create, update, patch, delete]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], resourceNames: [narthex-tenant], verbs: [get, list, watch, update]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [narthex-tenant], verbs: [bind]}
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: narthex-tenants
  labels: {{- include "narthex.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: narthex-tenants}
subjects:
  - {kind: ServiceAccount, name: narthex, namespace: {{ quote $namespace }}}

{{ include "narthex.role" (dict "root" . "name" "narthex-kubeconfigs" "namespace" (quote .Values.secretNamespace)) }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}
