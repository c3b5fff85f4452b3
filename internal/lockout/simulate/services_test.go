package simulate_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	. "github.com/narthex-dev/narthex/internal/lockout/lockouttest" //nolint:revive // the fixtures read as a language
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
)

const (
	webhookPort = "containers: [{name: c, ports: [{name: webhook, containerPort: 9443}]}]"
	proxyPort   = "containers: [{name: c, ports: [{name: proxy, containerPort: 10250}]}]"
)

func TestANamedTargetPortLeavesOutThePodsThatLackIt(t *testing.T) {
	const (
		byName       = "{port: 443, targetPort: webhook}"
		forAdmission = "objectSelector: {matchLabels: {component: admission}}"
		url          = "clientConfig: {url: 'https://guard.guard.svc%s/validate'}"
	)
	sidecar := func(restartPolicy string) string {
		return "containers: [{name: c}], initContainers: [{name: s, " + restartPolicy + "ports: [{name: webhook, containerPort: 1}]}]"
	}
	// The webhook blocks only the admission pods, so the cluster recovers only if the proxy's pods serve it too.
	for name, test := range map[string]struct {
		ports, proxy, clientConfig string
		want                       simulate.Verdict
	}{
		"a name that one workload has": {ports: byName, proxy: proxyPort, want: simulate.Locks},
		"a name that both have":        {ports: byName, proxy: webhookPort, want: simulate.Recovers},
		"a number":                     {ports: "{port: 443, targetPort: 9443}", proxy: proxyPort, want: simulate.Recovers},
		"no target":                    {ports: "{port: 443}", proxy: proxyPort, want: simulate.Recovers},
		"a sidecar's port":             {ports: byName, proxy: sidecar("restartPolicy: Always, "), want: simulate.Recovers},
		"an init container's port":     {ports: byName, proxy: sidecar(""), want: simulate.Locks},
		"the name on a UDP port": {
			ports: byName, proxy: "containers: [{name: c, ports: [{name: webhook, containerPort: 1, protocol: UDP}]}]", want: simulate.Locks,
		},
		"another port of the Service": {
			ports: byName + ", {port: 10250, targetPort: proxy}", proxy: proxyPort, want: simulate.Recovers,
			clientConfig: "clientConfig: {service: {namespace: guard, name: guard, port: 10250}}",
		},
		"a URL without a port": {ports: byName, proxy: proxyPort, clientConfig: fmt.Sprintf(url, ""), want: simulate.Locks},
		"a URL with a port": {
			ports: byName + ", {port: 10250, targetPort: proxy}", proxy: proxyPort, clientConfig: fmt.Sprintf(url, ":10250"), want: simulate.Recovers,
		},
	} {
		t.Run(name, func(t *testing.T) {
			members := slices.DeleteFunc([]string{NewPods, forAdmission, test.clientConfig}, func(m string) bool { return m == "" })
			got := Check(t, Component("admission", webhookPort)+Component("proxy", test.proxy)+SharedService(test.ports)+Guard(members...))
			if got.Verdict != test.want {
				t.Errorf("got %s, want %s:\n%s", got.Verdict, test.want, Summary(got))
			}
		})
	}
}

func TestAServiceWhosePodsAllLackItsTargetPortNeverComesUp(t *testing.T) {
	cluster := Component("proxy", proxyPort) + SharedService("{port: 443, targetPort: webhook}") + Server("app") + Guard(NewPods, Only("app"))
	if got := Check(t, cluster); got.Verdict != simulate.Locks || !strings.Contains(Summary(got), `has a port named "webhook"`) {
		t.Errorf("got %s:\n%s", got.Verdict, Summary(got))
	}
	// A pod that has the port although its template does not got it from a mutating webhook, which is not simulated.
	if got := Check(t, cluster+componentPod("proxy", "a", webhookPort)); got.Verdict != simulate.Unknown {
		t.Errorf("with an injected port: got %s:\n%s", got.Verdict, Summary(got))
	}
}

func TestAServiceThatIsDownOnTwoPortsIsListedOnce(t *testing.T) {
	got := Check(t, Component("admission", webhookPort)+Component("proxy", proxyPort)+
		SharedService("{port: 443, targetPort: webhook}, {port: 10250, targetPort: proxy}")+Guard(On("*", "endpointslices"))+
		Webhook("Mutating", "proxy", On("*", "secrets"), "clientConfig: {service: {namespace: guard, name: guard, port: 10250}}"))
	if diff := cmp.Diff("[Service guard/guard]", fmt.Sprint(got.Down)); diff != "" {
		t.Error(diff)
	}
}

// componentPod is a ready pod of Component(name).
func componentPod(name, node, spec string) string {
	return Doc(`{apiVersion: v1, kind: Pod, metadata: {namespace: guard, name: %s-%s, labels: {app: guard, component: %[1]s, pod-template-hash: h},
  ownerReferences: [{kind: ReplicaSet, name: %[1]s-h, controller: true}]}, spec: {nodeName: %[2]s, %s},
  status: {conditions: [{type: Ready, status: "True"}]}}`, name, node, spec)
}

func TestAnotherWorkloadsPodsDoNotCountForAWorkload(t *testing.T) {
	// Every label of the admission pods is also on the proxy's pods.
	admission := strings.Replace(Component("admission", webhookPort), ", component: admission", "", 1)
	cluster := Node("a", "east") + Node("b", "west") + admission + Component("proxy", proxyPort) +
		componentPod("admission", "a", webhookPort) + componentPod("proxy", "b", proxyPort) + Guard(NewPods)
	for name, test := range map[string]struct {
		service, lose string
		verdict       simulate.Verdict
		says          string
	}{
		"only the proxy survives": {SharedService("{port: 443, targetPort: webhook}"), "a", simulate.Locks, "waits for itself"},
		"admission survives": {
			SharedService("{port: 443, targetPort: webhook}"), "b", simulate.Recovers, "replica of Deployment guard/admission is on a",
		},
		"the proxy serves the port too": {SharedService("{port: 443}"), "a", simulate.Recovers, "replica of Deployment guard/proxy is on b"},
	} {
		t.Run(name, func(t *testing.T) {
			got := CheckWith(t, Load(t, cluster+test.service), simulate.Options{Lose: []string{test.lose}})
			if got.Verdict != test.verdict || !strings.Contains(Summary(got), test.says) {
				t.Errorf("got %s, want %s and %q in:\n%s", got.Verdict, test.verdict, test.says, Summary(got))
			}
		})
	}
}
