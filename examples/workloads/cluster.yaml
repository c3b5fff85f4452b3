# What the example policies expect of a cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  labels:
    tier: untrusted
    pool: sandbox
    example.com/cost-center: "4711"
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: kata
handler: kata
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: workloads
value: 100
