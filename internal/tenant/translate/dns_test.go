package translate

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAPodUsesTheTenantsDNS(t *testing.T) {
	for name, c := range map[string]struct {
		tenant, dnsIP, policy string
		want                  []string
		warns                 bool
	}{
		"its DNS":                 {withRange, "10.96.7.53", "ClusterFirst", []string{"10.96.7.53"}, false},
		"no DNS yet":              {withRange, "", "ClusterFirst", []string{"10.96.7.10"}, true},
		"no policy":               {withRange, "", `""`, []string{"10.96.7.10"}, true},
		"the host-network policy": {withRange, "", "ClusterFirstWithHostNet", []string{"10.96.7.10"}, true},
		"DNS outside the range":   {withRange, "10.96.0.10", "ClusterFirst", []string{"10.96.7.10"}, true},
		"IPv6":                    {`{network: {serviceCIDR: "fd00::100/120"}}`, "", "ClusterFirst", []string{"fd00::10a"}, true},
		"a tiny range":            {`{network: {serviceCIDR: 10.96.7.0/29}}`, "", "ClusterFirst", []string{"127.0.0.1"}, true},
		"no range":                {`{}`, "10.96.0.10", "ClusterFirst", []string{"127.0.0.1"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			var cluster ClusterInfo
			if c.dnsIP != "" {
				cluster.DNS = &corev1.Service{Spec: corev1.ServiceSpec{ClusterIP: c.dnsIP}}
			}
			pod, err := tenantWith(t, c.tenant).Pod(parse[corev1.Pod](t, `spec: {dnsPolicy: `+c.policy+`, containers: [{name: a}]}`), cluster)
			if err != nil {
				t.Fatal(err)
			}
			if pod.Spec.DNSPolicy != corev1.DNSNone || !slices.Equal(pod.Spec.DNSConfig.Nameservers, c.want) || (len(pod.Warnings) > 0) != c.warns {
				t.Errorf("got %s, %v and the warnings %v", pod.Spec.DNSPolicy, pod.Spec.DNSConfig, pod.Warnings)
			}
		})
	}
}
