apiVersion: narthex.dev/v1alpha1
kind: VMPool
metadata: {name: default}
spec:
  runtimeClassName: kata
  limits: {total: 2}
  provider: {external: {}}
