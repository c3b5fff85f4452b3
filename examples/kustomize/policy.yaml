apiVersion: narthex.dev/v1alpha1
kind: PodPolicy
metadata:
  name: sandbox
  annotations:
    config.kubernetes.io/function: |
      exec:
        path: narthex
        args: [render]
spec:
  steps:
  - uses: runtimeClass
    with: {name: kata}
