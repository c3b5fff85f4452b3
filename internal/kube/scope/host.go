package scope

import "github.com/narthex-dev/narthex/api/v1alpha1"

// OnHost rewrites a scope into requirements that the API server can evaluate. A tenant's name becomes a namespace
// label. Requirements on the Tenant's own labels are dropped, and the webhook evaluates them.
func OnHost(s Scope) (rewritten Scope) {
	for _, r := range s.Without(Tenant) {
		if r.Subject == TenantName {
			r.Label = Label{Subject: Namespace, Key: v1alpha1.TenantLabel}
		}
		rewritten = rewritten.And(r)
	}
	return rewritten
}
