# A namespace's tenant label decides which policies its pods get, so only Narthex writes it.
# In turn Narthex may change no other namespace, grant itself rights in no other, and free no Service's address.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: narthex-tenants
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [CREATE, UPDATE, DELETE], apiGroups: [""], apiVersions: [v1], resources: [namespaces, namespaces/status, namespaces/finalize]}
      - {operations: [CREATE, UPDATE], apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [rolebindings]}
      - {operations: [CREATE, DELETE], apiGroups: [networking.k8s.io], apiVersions: [v1], resources: [ipaddresses]}
  variables:
    - name: byNarthex
      expression: request.userInfo.username == "system:serviceaccount:kube-system:narthex"
    - name: isBinding
      expression: request.resource.resource == "rolebindings"
    - name: stored
      expression: 'variables.isBinding ? dyn(namespaceObject) : oldObject'
  validations:
    - expression: >-
        variables.byNarthex || variables.isBinding || object == null
        || ["narthex.dev/tenant", "narthex.dev/tenant-id"].all(key,
          object.metadata.?labels[?key].orValue("") == (oldObject == null ? "" : oldObject.metadata.?labels[?key].orValue("")))
      message: only Narthex writes a namespace's labels narthex.dev/tenant and narthex.dev/tenant-id
      reason: Forbidden
    - expression: >-
        !variables.byNarthex
        || (variables.stored == null ? object : variables.stored).metadata.?labels[?"narthex.dev/tenant-id"].hasValue()
      message: Narthex may do this only to a tenant's namespace or address
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: narthex-tenants
spec:
  policyName: narthex-tenants
  validationActions: [Deny]
---
# Narthex binds this to itself in each host namespace that it makes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: narthex-tenant
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims, services], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods/status, pods/resize, pods/ephemeralcontainers], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/log, pods/exec, pods/attach, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps, secrets], verbs: [get, list, watch, create, update, delete]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create, update]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, create, update, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create, update]}
