# A mesh that spares its own pods. Alone it recovers; with policy-engine.yaml it locks.
apiVersion: v1
kind: Namespace
metadata:
  name: mesh
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: mesh, name: injector}
spec:
  replicas: 2
  selector:
    matchLabels: {app: injector}
  template:
    metadata:
      labels: {app: injector}
    spec:
      containers:
      - {name: injector, image: "example.com/injector:1"}
---
apiVersion: v1
kind: Service
metadata: {namespace: mesh, name: injector}
spec:
  selector: {app: injector}
  ports: [{port: 443}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {namespace: mesh, name: injector}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: injector}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: mesh
webhooks:
- name: inject.mesh.example.com
  failurePolicy: Fail
  sideEffects: None
  admissionReviewVersions: [v1]
  clientConfig:
    service: {namespace: mesh, name: injector}
  rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}
  namespaceSelector:
    matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, mesh]}
