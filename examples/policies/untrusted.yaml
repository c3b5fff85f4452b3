# Every pod in an untrusted namespace runs in a sandbox, on its team's own pool
# of nodes, behind a proxy.
apiVersion: narthex.dev/v1alpha1
kind: PodPolicy
metadata:
  name: untrusted
spec:
  order: 100
  match:
    namespaceSelector:
      matchLabels: {tier: untrusted}
  steps:
  - uses: nodeSelector
    with:
      labels:
        pool: {fromNamespaceLabel: pool}
  - uses: tolerations
    with:
      add:
      - {key: pool, operator: Equal, value: {fromNamespaceLabel: pool}, effect: NoSchedule}
      allow: []
  - uses: runtimeClass
    with: {name: kata}
  - uses: sidecar
    with:
      container:
        name: proxy
        image: example.com/proxy:1
        resources:
          limits: {cpu: 100m, memory: 64Mi}
  - uses: podSecurity
    with: {level: baseline}
  - uses: images
    with:
      allow: [example.com]
  exemptions:
  - step: images
    namespace: team-a
    serviceAccount: importer
    reason: Mirrors public images into example.com.
