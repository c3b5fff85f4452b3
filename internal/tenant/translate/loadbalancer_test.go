package translate

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const allowingBalancers = `{network: {serviceCIDR: 10.96.7.0/24}, allow: {externalServices: true,
  loadBalancerClasses: [example.com/private], loadBalancerMetaPrefixes: [lb.example.com, narthex.dev]}}`

func balancer(t *testing.T, metadata, spec string) *corev1.Service {
	t.Helper()
	return parse[corev1.Service](t, fmt.Sprintf(`{metadata: {%s}, spec: {type: LoadBalancer, clusterIP: 10.96.7.2, %s}}`, metadata, spec))
}

func TestALoadBalancerIsMadeAsWrittenOrRefused(t *testing.T) {
	for name, c := range map[string]struct{ metadata, spec, refusal string }{
		"plain":                {},
		"an allowed class":     {spec: "loadBalancerClass: example.com/private"},
		"an allowed key":       {metadata: "annotations: {lb.example.com/internal: 'true'}"},
		"tools' keys":          {metadata: "labels: {app: a, helm.sh/chart: a}, annotations: {argocd.argoproj.io/tracking-id: a}"},
		"another class":        {spec: "loadBalancerClass: example.com/other", refusal: "spec.loadBalancerClass"},
		"an address":           {spec: "loadBalancerIP: 10.0.0.5", refusal: "spec.loadBalancerIP"},
		"a cloud's key":        {metadata: "annotations: {networking.gke.io/load-balancer-type: Internal}", refusal: "networking.gke.io"},
		"an unknown key":       {metadata: "annotations: {example.org/pool: private}", refusal: "metadata.annotations: the key example.org/pool"},
		"a label":              {metadata: "labels: {example.org/pool: private}", refusal: "metadata.labels"},
		"one of Narthex's own": {metadata: "labels: {narthex.dev/tenant-id: other}", refusal: IDLabel},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := tenantWith(t, allowingBalancers).Service(balancer(t, c.metadata, c.spec), nil)
			if (err != nil) != (c.refusal != "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
		})
	}
}

func TestAnUpdateRemovesOnlyTheKeysThatCameFromTheTenant(t *testing.T) {
	tenant := tenantWith(t, allowingBalancers)
	translated := func(metadata string) *corev1.Service {
		host, err := tenant.Service(balancer(t, metadata, ""), nil)
		if err != nil {
			t.Fatal(err)
		}
		return host
	}
	host, want := translated("annotations: {lb.example.com/a: '1'}, labels: {lb.example.com/b: '2'}"), translated("")
	host.Annotations["lb.example.com/id"] = "the controller's"
	got := UpdateService(host, want)
	want.Annotations["lb.example.com/id"] = "the controller's"
	if !maps.Equal(got.Annotations, want.Annotations) || !maps.Equal(got.Labels, want.Labels) {
		t.Errorf("got %v and %v", got.Labels, got.Annotations)
	}
}
