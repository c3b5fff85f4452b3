# RBAC cannot keep an agent to its own node. Its token names the node that its pod is on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: narthex-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [CREATE, UPDATE, DELETE], apiGroups: [narthex.dev], apiVersions: ["*"], resources: [podvms]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == "system:serviceaccount:kube-system:narthex-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
  validations:
    - expression: '[object, oldObject].all(record, record == null || variables.node == [record.spec.nodeName])'
      message: an agent may write only the records of its own node
      reason: Forbidden
    - expression: >-
        object == null || !has(object.metadata.ownerReferences)
        && object.metadata.?finalizers.orValue([]) == (oldObject == null ? [] : oldObject.metadata.?finalizers.orValue([]))
      message: an agent may not change what keeps a record
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: narthex-agent
spec:
  policyName: narthex-agent
  validationActions: [Deny]
