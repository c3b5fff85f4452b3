package scope

import "github.com/narthex-dev/narthex/api/v1alpha1"

// OnHost says a scope as the API server can: a tenant's name is a label of its namespaces,
// and its own labels are left to the webhook.
func OnHost(s Scope) (said Scope) {
	for _, r := range s.Without(Tenant) {
		if r.Subject == TenantName {
			r.Label = Label{Subject: Namespace, Key: v1alpha1.TenantLabel}
		}
		said = said.And(r)
	}
	return said
}
