# Limits for a cluster that keeps its cloud-api-adaptor, on any cloud.
apiVersion: narthex.dev/v1alpha1
kind: VMPool
metadata:
  name: default
spec:
  runtimeClassName: kata-remote
  limits: {total: 50, perNode: 10, perNamespace: 5, perTenant: 20}
  provider: {external: {}}
