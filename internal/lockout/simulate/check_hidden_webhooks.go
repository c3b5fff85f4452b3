package simulate

import (
	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/prose"
)

// checkHiddenWebhooks reports the workloads in manifests that may register webhooks which the manifests do not show.
func checkHiddenWebhooks(a *analysis) (findings []Finding) {
	// A known webhook's server has the right to register that webhook, and so has any workload with the same account.
	type account struct{ namespace, name string }
	serverAccounts := map[account]bool{}
	for _, w := range a.webhooks {
		for _, n := range w.server.backends {
			serverAccounts[account{n.Namespace, n.Workload.ServiceAccount()}] = true
		}
	}
	for _, w := range a.workloads {
		mayCreate := func(resource string) bool { return a.permissions.Allows(w, "create", admissionv1.GroupName, resource) }
		if w.FromFile() && (mayCreate("mutatingwebhookconfigurations") || mayCreate("validatingwebhookconfigurations")) &&
			!serverAccounts[account{w.Namespace, w.ServiceAccount()}] && !a.assumptions.has(w.Ref, model.RegistersNoWebhooks) {
			findings = append(findings, Finding{
				Level: Unknown, Kind: "hidden-webhooks", Subject: w.Subject, Next: suggestAssumption(w.Ref, model.RegistersNoWebhooks),
				Message: prose.Sentence("%s may create webhook configurations, and it serves no webhook in the input", w),
			})
		}
	}
	return findings
}
