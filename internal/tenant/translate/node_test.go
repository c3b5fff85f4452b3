package translate

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestATenantSeesLittleOfANode(t *testing.T) {
	host := parse[corev1.Node](t, `
metadata: {name: node-1, annotations: {a: b}, labels: {kubernetes.io/os: linux, gpu: "yes", pool: hidden}}
spec: {providerID: hidden, taints: [{key: hidden, effect: NoSchedule}]}
status:
  allocatable: {cpu: "2", memory: 1Gi, pods: "10", example.com/hidden: "1"}
  addresses: [{type: InternalIP, address: 10.0.0.1}]
  conditions: [{type: DiskPressure, status: "True"}, {type: Ready, status: "True", message: hidden}]
  nodeInfo: {kubeletVersion: v1.34.0, kernelVersion: hidden}`)
	now := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	expectYAML(t, *tenantWith(t, `{allow: {nodeLabels: [gpu]}}`).Node(host, "192.0.2.1", 10250, now), `
metadata: {name: node-1, labels: {kubernetes.io/os: linux, gpu: "yes", narthex.dev/managed: "true"}}
status:
  capacity: {cpu: "2", memory: 1Gi, pods: "10"}
  allocatable: {cpu: "2", memory: 1Gi, pods: "10"}
  addresses: [{type: InternalIP, address: 192.0.2.1}]
  daemonEndpoints: {kubeletEndpoint: {Port: 10250}}
  conditions: [{type: Ready, status: "True", lastHeartbeatTime: "2026-01-02T03:04:05Z", lastTransitionTime: "2026-01-02T03:04:05Z"}]
  nodeInfo: {kubeletVersion: v1.34.0}`)
}

func TestANodeIsReadyOnlyIfTheHostsIs(t *testing.T) {
	for conditions, want := range map[string]bool{
		`[]`: false, `[{type: Ready, status: Unknown}]`: false, `[{type: Ready, status: "True"}]`: true,
	} {
		node := tenantWith(t, `{}`).Node(parse[corev1.Node](t, `status: {conditions: `+conditions+`}`), "proxy.example.com", 10250, time.Time{})
		if NodeIsReady(node) != want || node.Status.Addresses[0].Type != corev1.NodeHostName {
			t.Errorf("%s gave %v", conditions, node.Status)
		}
	}
}
