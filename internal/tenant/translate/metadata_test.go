package translate

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const withPrefixes = `{opaqueMetaPrefixes: [opaque.example.com, example.org/secret-, shown.example.com/private],
  transparentMetaPrefixes: [shown.example.com, narthex.dev]}`

func TestWhichKeysAreCopiedToTheHost(t *testing.T) {
	tenant := tenantWith(t, withPrefixes)
	for key, want := range map[string]bool{
		"app":                                 true,
		"example.com/team":                    true,
		"app.kubernetes.io/name":              true,
		"notkubernetes.io/a":                  true,
		"example.org/public":                  true,
		"kubernetes.io/hostname":              false,
		"sidecar.istio.io/inject":             false,
		"io.katacontainers.config.hypervisor": false,
		IDLabel:                               false,
		"sub.opaque.example.com/a":            false,
		"example.org/secret-a":                false,
		"shown.example.com/zone":              false,
	} {
		if got := tenant.copiesKey(key); got != want {
			t.Errorf("%s: got %t, want %t", key, got, want)
		}
	}
}

func TestOnlyTransparentKeysComeFromTheHost(t *testing.T) {
	own := map[string]string{"app": "web", "shown.example.com/forged": "a", "shown.example.com/zone": "old"}
	host := map[string]string{"app": "other", "policy": "a", IDLabel: "a", "shown.example.com/zone": "new", "shown.example.com/private": "a"}
	expectYAML(t, tenantWith(t, withPrefixes).WithTransparentKeys(own, host), `{app: web, shown.example.com/zone: new}`)
}

func TestANamespaceLosesOnlyTheLabelsThatTheTenantObjectDropped(t *testing.T) {
	host := parse[corev1.Namespace](t, `metadata: {labels: {operators: a}}`)
	tenantWith(t, `{isolation: {namespaceLabels: {old: a}}}`).UpdateNamespace(host, "team")
	tenant := tenantWith(t, `{isolation: {podSecurity: restricted, namespaceLabels: {new: a}}}`)
	tenant.UpdateNamespace(host, "team")
	expectYAML(t, host.Labels,
		`{operators: a, new: a, narthex.dev/tenant: acme, narthex.dev/tenant-id: "`+tenant.ID+`", pod-security.kubernetes.io/enforce: restricted}`)
}

func TestATenantOwnsOnlyObjectsInItsOwnHostNamespaces(t *testing.T) {
	tenant := tenantWith(t, `{}`)
	for name, c := range map[string]struct {
		change func(*corev1.Pod)
		want   bool
	}{
		"its own":            {func(*corev1.Pod) {}, true},
		"another ID":         {func(p *corev1.Pod) { p.Labels[IDLabel] = "other" }, false},
		"another namespace":  {func(p *corev1.Pod) { p.Namespace = "default" }, false},
		"another annotation": {func(p *corev1.Pod) { p.Annotations[NamespaceAnnotation] = "other" }, false},
	} {
		host := &corev1.Pod{ObjectMeta: tenant.HostMeta(sourcePod(t, ""))}
		if c.change(host); Owns(tenant.Tenant, host) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestACopiedSecretHasNoTypeThatTheHostActsOn(t *testing.T) {
	for from, want := range map[corev1.SecretType]corev1.SecretType{
		corev1.SecretTypeServiceAccountToken: corev1.SecretTypeOpaque,
		corev1.SecretTypeBootstrapToken:      corev1.SecretTypeOpaque,
		corev1.SecretTypeDockerConfigJson:    corev1.SecretTypeDockerConfigJson,
	} {
		if got := tenantWith(t, `{}`).Secret(&corev1.Secret{Type: from, Immutable: new(true)}); got.Type != want || got.Immutable != nil {
			t.Errorf("%s became %v", from, got)
		}
	}
}
