# A policy engine that spares its own pods. Alone it recovers; with mesh.yaml it locks.
apiVersion: v1
kind: Namespace
metadata:
  name: policy
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: policy, name: engine}
spec:
  replicas: 2
  selector:
    matchLabels: {app: engine}
  template:
    metadata:
      labels: {app: engine}
    spec:
      containers:
      - {name: engine, image: "example.com/engine:1"}
---
apiVersion: v1
kind: Service
metadata: {namespace: policy, name: engine}
spec:
  selector: {app: engine}
  ports: [{port: 443}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {namespace: policy, name: engine}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: engine}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: policy
webhooks:
- name: pods.policy.example.com
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]
  clientConfig:
    service: {namespace: policy, name: engine}
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, policy]}
