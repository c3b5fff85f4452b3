apiVersion: narthex.dev/v1alpha1
kind: PodPolicy
metadata:
  name: billing
spec:
  match:
    namespaceSelector:
      matchLabels: {tier: untrusted}
  steps:
  - uses: nodeSelector
    with:
      labels: {pool: sandbox}
  - uses: costCenter
    with:
      account: {fromNamespaceLabel: example.com/cost-center}
      frozen: ["1999"]
  - uses: require
    with:
      expression: object.metadata.annotations["example.com/billed-to"].matches("^[0-9]{4}$")
      message: a cost center has four digits
