package translate

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// What a resolver takes.
const (
	mostNameservers   = 3
	mostSearches      = 32
	longestSearchList = 2048
)

// names never leaves ClusterFirst, which would mean the host's DNS. Until the tenant
// has DNS of its own, its pods use the node's.
func (p *podTranslation) names() {
	spec, domain := &p.out.Spec, cmp.Or(p.Spec.Network.ClusterDomain, "cluster.local")
	address, _ := p.apiAddress()
	spec.HostAliases = append(spec.HostAliases, corev1.HostAlias{
		IP: address, Hostnames: []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + domain},
	})
	if spec.DNSPolicy == corev1.DNSNone || spec.DNSPolicy == corev1.DNSDefault {
		return
	}
	spec.DNSPolicy = corev1.DNSDefault
	if !p.routes(p.DNS) {
		return
	}
	own := cmp.Or(spec.DNSConfig, &corev1.PodDNSConfig{})
	spec.DNSPolicy = corev1.DNSNone
	spec.DNSConfig = &corev1.PodDNSConfig{
		Nameservers: union(mostNameservers, []string{p.DNS.Spec.ClusterIP}, own.Nameservers),
		Searches:    union(mostSearches, []string{p.source.Namespace + ".svc." + domain, "svc." + domain, domain}, own.Searches),
		Options:     own.Options,
	}
	config := spec.DNSConfig
	for len(strings.Join(config.Searches, " ")) > longestSearchList {
		config.Searches = config.Searches[:len(config.Searches)-1]
	}
	if !slices.ContainsFunc(own.Options, func(o corev1.PodDNSConfigOption) bool { return o.Name == "ndots" }) {
		config.Options = append(config.Options, corev1.PodDNSConfigOption{Name: "ndots", Value: new("5")})
	}
	p.out.TrimmedDNS = slices.ContainsFunc(slices.Concat(own.Nameservers, own.Searches), func(entry string) bool {
		return !slices.Contains(config.Nameservers, entry) && !slices.Contains(config.Searches, entry)
	})
}

func union(most int, all, more []string) []string {
	for _, entry := range more {
		if len(all) < most && !slices.Contains(all, entry) {
			all = append(all, entry)
		}
	}
	return all
}
