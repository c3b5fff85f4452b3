# Every step here has an exact form in CEL, so the API server runs this policy by itself.
apiVersion: narthex.dev/v1alpha1
kind: PodPolicy
metadata:
  name: pinned
spec:
  order: 10   # before any policy that mutates in the webhook
  match:
    namespaceSelector:
      matchLabels: {tier: pinned}
  steps:
  - uses: nodeSelector
    with:
      labels:
        pool: {fromNamespaceLabel: pool}
  - uses: runtimeClass
    with: {name: kata}
  - uses: images
    with:
      allow: [example.com]
