# A namespace's tenant label decides which policies its pods get, so only the tenants role writes it.
# In turn that role may change no other namespace, grant itself rights in no other, and free no Service's address.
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
    - name: bySyncer
      expression: request.userInfo.username == "system:serviceaccount:kube-system:narthex-tenants"
    - name: isBinding
      expression: request.resource.resource == "rolebindings"
    - name: stored
      expression: 'variables.isBinding ? dyn(namespaceObject) : oldObject'
  validations:
    - expression: >-
        variables.bySyncer || variables.isBinding || object == null
        || ["narthex.dev/tenant", "narthex.dev/tenant-id"].all(key,
          object.metadata.?labels[?key].orValue("") == (oldObject == null ? "" : oldObject.metadata.?labels[?key].orValue("")))
      message: only Narthex writes a namespace's labels narthex.dev/tenant and narthex.dev/tenant-id
      reason: Forbidden
    - expression: >-
        !variables.bySyncer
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
