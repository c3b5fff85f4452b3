# narthex test -p examples/policies -f examples/tests
apiVersion: narthex.dev/v1alpha1
kind: PodPolicyTest
metadata: {name: a team cannot choose its pool}
namespace: {name: team-a, labels: {tier: untrusted, pool: sandbox}}
input:
  apiVersion: v1
  kind: Pod
  metadata: {name: web}
  spec:
    nodeSelector: {pool: trusted}
    containers: [{name: app, image: example.com/app:1}]
expect:
  pod:
    spec:
      nodeSelector: {pool: sandbox}
      runtimeClassName: kata
      initContainers: [{name: proxy}]
  warnings: [every container needs a memory limit]
---
apiVersion: narthex.dev/v1alpha1
kind: PodPolicyTest
metadata: {name: other registries are refused}
namespace: {name: team-a, labels: {tier: untrusted, pool: sandbox}}
input:
  apiVersion: v1
  kind: Pod
  metadata: {name: miner}
  spec:
    containers: [{name: app, image: example.org/miner:1}]
expect:
  refused: [is not from an allowed source]
---
apiVersion: narthex.dev/v1alpha1
kind: PodPolicyTest
metadata: {name: the system is left alone}
namespace: {name: kube-system}
input:
  apiVersion: v1
  kind: Pod
  metadata: {name: dns}
  spec:
    containers: [{name: dns, image: example.org/dns:1}]
expect:
  unchanged: true
