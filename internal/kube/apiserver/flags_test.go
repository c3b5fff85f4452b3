package apiserver_test

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/narthex-dev/narthex/internal/kube/apiserver"
)

func TestFlags(t *testing.T) {
	base := apiserver.Config{PublishAddress: true}
	for name, c := range map[string]struct {
		change func(*apiserver.Config)
		adds   []string
	}{
		"an IPv6 address": {
			func(c *apiserver.Config) { c.Address = netip.MustParseAddrPort("[::1]:6443") },
			[]string{"--bind-address=::1", "--advertise-address=::1", "--secure-port=6443"},
		},
		"each client has its own key pair": {
			func(c *apiserver.Config) {
				c.EtcdClient, c.KubeletClient = apiserver.KeyPair{CertFile: "e.crt", KeyFile: "e.key"}, apiserver.KeyPair{CertFile: "k.crt", KeyFile: "k.key"}
			},
			[]string{"--etcd-certfile=e.crt", "--etcd-keyfile=e.key", "--kubelet-client-certificate=k.crt", "--kubelet-client-key=k.key"},
		},
		"several etcd members": {
			func(c *apiserver.Config) { c.EtcdServers = []string{"https://a", "https://b"} }, []string{"--etcd-servers=https://a,https://b"},
		},
		"admission plugins": {
			func(c *apiserver.Config) { c.AdmissionPlugins = []string{"A", "B"} }, []string{"--enable-admission-plugins=A,B"},
		},
		"mutating policies": {
			func(c *apiserver.Config) { c.MutatingPolicies = true },
			[]string{"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true"},
		},
		"no pod network": {
			func(c *apiserver.Config) {
				c.DialEndpoints, c.PublishAddress, c.EgressSelectorFile = true, false, "egress.yaml"
			},
			[]string{"--enable-aggregator-routing", "--endpoint-reconciler-type=none", "--egress-selector-config-file=egress.yaml"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			changed := base
			c.change(&changed)
			added := slices.DeleteFunc(changed.Flags(), func(flag string) bool { return slices.Contains(base.Flags(), flag) })
			if !slices.Equal(added, c.adds) {
				t.Errorf("got %q, want %q", added, c.adds)
			}
		})
	}
}
