apiVersion: narthex.dev/v1alpha1
kind: PodPolicy
metadata: {name: untrusted}
spec:
  match:
    namespaceSelector: {matchLabels: {tier: untrusted}}
  steps:
  - uses: nodeSelector
    with: {labels: {pool: {fromNamespaceLabel: pool}}}
  - uses: runtimeClass
    with: {name: kata}
  - uses: sidecar
    with: {container: {name: proxy, image: example.com/proxy:1}}
  - uses: podSecurity
    with: {level: baseline}
  - uses: images
    with: {allow: [example.com]}
