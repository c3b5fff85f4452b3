apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: narthex-compile}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings, validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [narthex]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: narthex-compile}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: narthex-compile}
subjects: [{kind: ServiceAccount, name: narthex, namespace: kube-system}]
