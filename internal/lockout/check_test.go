package lockout_test

import (
	"strings"
	"testing"
	"time"

	"github.com/narthex-dev/narthex/internal/lockout"
)

// Each way of locking a cluster has a twin that differs in one thing and recovers.
func TestEachKindOfLockoutAndItsHarmlessTwin(t *testing.T) {
	const ignore, day = "failurePolicy: Ignore", 24 * time.Hour
	all, spared := guard(newPods, except("guard")), guard(newPods, except("guard", "kube-system"))
	dns := workload("Deployment", "kube-system", "kube-dns") + service("kube-system", "kube-dns")
	policy := doc(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: p}, spec: {paramKind: {apiVersion: v1, kind: ConfigMap},
  matchConstraints: {resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]}}}`) +
		doc(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: b},
  spec: {policyName: p, validationActions: [Warn], paramRef: {namespace: guard, name: limits, parameterNotFoundAction: Deny}}}`)
	converted := server("converter") + grant("guard", "{apiGroups: [example.com], resources: [things], verbs: [list]}") +
		doc(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.example.com}, spec: {group: example.com, names: {plural: things},
  conversion: {webhook: {clientConfig: {service: {namespace: converter, name: converter}}}}}}`)
	aggregated := doc("{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.example.com}, spec: {group: example.com, version: v1, service: {namespace: guard, name: guard}}}")
	const viaAPIServer = "clientConfig: {service: {namespace: default, name: kubernetes, path: /apis/example.com/v1/reviews}}"
	scaler := server("scaler") + grant("scaler",
		`{apiGroups: [""], resources: [nodes], verbs: [delete]}, {apiGroups: [example.com], resources: [claims], verbs: [create]}`)
	issued := server("guard", "volumes: [{name: tls, secret: {secretName: tls}}]") + server("issuer") +
		grant("issuer", `{apiGroups: [""], resources: [secrets], verbs: [create]}, {apiGroups: [example.com], resources: [certs], verbs: [watch]}`) +
		doc("{apiVersion: example.com/v1, kind: Cert, metadata: {namespace: guard, name: c}, spec: {secretName: tls}}")

	for name, test := range map[string]struct {
		// Both clusters have server("guard"), a Deployment in the namespace app, and shared.
		shared, harmful, harmless string
		verdict                   lockout.Verdict
		says                      string
	}{
		"self": {"", guard(newPods), all, lockout.Locks, "[loop] Deployment guard/guard waits for itself"},
		"mutual": {
			server("mesh") + all,
			webhook("Mutating", "mesh", newPods, except("mesh")),
			webhook("Mutating", "mesh", newPods, except("mesh", "guard")),
			lockout.Locks,
			"wait for each other",
		},

		"network pods": {networkPlugin(true), all, spared, lockout.Locks, "needs the pod network, from DaemonSet kube-system/net"},
		"kube-proxy": {
			workload("DaemonSet", "kube-system", "kube-proxy", "hostNetwork: true"), all, spared, lockout.Locks, "needs Service routing",
		},
		"chained CNI": {networkPlugin(false), all, spared, lockout.Locks, "every plugin of the pod network"},
		"tunnel":      {workload("Deployment", "kube-system", "konnectivity-agent"), all, spared, lockout.Locks, "tunnel"},

		"node writes": {
			"", guard(on("UPDATE", "nodes"), except("guard")), guard(on("DELETE", "nodes")), lockout.Locks, "not-ready taint removed",
		},
		"certificate requests": {
			"",
			guard(on("CREATE", "certificatesigningrequests")),
			guard(on("CREATE", "certificatesigningrequests"), ignore),
			lockout.Locks,
			"ask for a certificate",
		},
		"leases": {
			"",
			guard(on("UPDATE", "leases"), except("guard")),
			guard(on("UPDATE", "leases"), except("kube-system", "kube-node-lease")),
			lockout.Locks,
			"leader Lease",
		},
		"slow leases": {
			"",
			guard(on("*", "leases"), ignore, "timeoutSeconds: 5"),
			guard(on("*", "leases"), ignore, "timeoutSeconds: 4"),
			lockout.AtRisk,
			"within 5s",
		},
		"bindings": {
			"",
			guard(on("CREATE", "pods/*"), "objectSelector: {matchExpressions: [{key: app, operator: NotIn, values: [guard]}]}"),
			guard(newPods, "objectSelector: {matchExpressions: [{key: app, operator: NotIn, values: [guard]}]}"),
			lockout.Locks,
			"bound to a node",
		},
		"tokens": {
			"",
			guard(on("CREATE", "serviceaccounts/token"), except("kube-system")),
			guard(on("CREATE", "serviceaccounts")),
			lockout.Locks,
			"a token for its pod",
		},
		"pod status": {
			"", guard(on("UPDATE", "pods/status")), guard(on("UPDATE", "pods")), lockout.Locks, "lost pod reported as failed",
		},
		"access reviews": {
			"", guard(on("CREATE", "subjectaccessreviews")), guard(on("CREATE", "tokenreviews")), lockout.Locks, "right to a certificate",
		},
		"endpoint slices": {
			"", guard(on("*", "endpointslices")), guard(on("*", "endpointslices"), except("guard")), lockout.Locks, "addresses",
		},
		"pod deletion": {
			service("db", "db") + webhook("Validating", "db", on("DELETE", "pods")),
			workload("StatefulSet", "db", "db"),
			workload("Deployment", "db", "db"),
			lockout.Locks,
			"lost pod deleted",
		},
		"timeouts": {
			guard(newPods, ignore, "timeoutSeconds: 20") + server("mesh"),
			webhook("Mutating", "mesh", newPods, ignore, "timeoutSeconds: 14"),
			webhook("Validating", "mesh", newPods, ignore, "timeoutSeconds: 14"),
			lockout.AtRisk,
			"[timeouts]",
		},

		"DNS, surely": {
			dns + server("guard", "containers: [{name: c, args: [--db=db.app.svc]}]"), all, spared, lockout.Locks, "needs cluster DNS",
		},
		"DNS, perhaps":         {dns + all, "", server("guard", "dnsPolicy: Default"), lockout.Unknown, "may need cluster DNS"},
		"the autoscaler's pod": {scaler, all, guard(newPods, except("guard", "scaler")), lockout.Unknown, "may need a node made for it"},
		"the autoscaler's write": {
			scaler, guard(on("CREATE", "claims")), guard(on("CREATE", "others")), lockout.Unknown, "create claims to get a node",
		},
		"certificates": {issued, all, guard(newPods, except("guard", "issuer")), lockout.Recovers, "[install-loop]"},

		"an orphan": {
			"",
			webhook("Validating", "gone", newPods, except("guard")),
			webhook("Validating", "gone", newPods, ignore),
			lockout.Locks,
			"Service gone/gone is in the way and never comes up: it does not exist",
		},
		"scaled to zero": {
			all, strings.Replace(server("guard"), "replicas: 2", "replicas: 0", 1), "", lockout.Locks, "not meant to have running pods",
		},
		"expiry": {
			"",
			guard(newPods, except("guard"), expiring(t, -day)),
			guard(newPods, except("guard"), expiring(t, 90*day)),
			lockout.Locks,
			"expired on 2029-12-31",
		},
		"expiry, soon": {
			"",
			guard(newPods, except("guard"), expiring(t, day)),
			guard(newPods, except("guard"), expiring(t, 90*day)),
			lockout.Recovers,
			"[expiring]",
		},
		"parameters": {
			policy,
			"",
			doc("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: guard, name: limits}}"),
			lockout.Locks,
			"[policy-parameter]",
		},
		"conversion": {
			converted, all, guard(newPods, except("guard", "converter")), lockout.Unknown, "may need the API of CustomResourceDefinition",
		},
		"aggregation": {
			aggregated, guard(newPods, viaAPIServer), guard(newPods, viaAPIServer, except("guard")), lockout.Locks, "waits for itself",
		},
		"a dead API": {"", strings.Replace(aggregated, "name: guard", "name: gone", 1), aggregated, lockout.Recovers, "[dead-api]"},
		"a URL": {
			"",
			guard(newPods, "clientConfig: {url: 'https://example.com'}"),
			guard(on("*", "secrets"), "clientConfig: {url: 'https://example.com'}"),
			lockout.Unknown,
			"[unseen-backend]",
		},
		"no rules yet": {"", guard("rules: []"), guard("rules: []", ignore), lockout.Unknown, "[no-rules]"},
		"hidden webhooks": {
			grant("guard", "{apiGroups: ['*'], resources: ['*'], verbs: [create]}"), "", all, lockout.Unknown, "[hidden-webhooks]",
		},

		"a stale condition": {
			"",
			guard(newPods, when(`object.spec.containers[0].image != "old"`)),
			guard(newPods, when(`object.spec.containers[0].image != "i"`)),
			lockout.Locks,
			"waits for itself",
		},
		"a name in the wrong phase": {
			"",
			webhook("Mutating", "guard", newPods, when(`!object.metadata.name.startsWith("guard-")`)),
			guard(newPods, when(`!object.metadata.name.startsWith("guard-")`)),
			lockout.Locks,
			"[condition-error] A match condition of the webhook guard.example.com fails, which refuses the request: no such key: name.",
		},
		"a condition about rights": {
			"",
			guard(newPods, when(`!authorizer.path("/x").check("get").allowed()`)),
			guard(newPods, when("false")),
			lockout.Unknown,
			"requester's rights",
		},
	} {
		t.Run(name, func(t *testing.T) {
			base := server("guard") + server("app") + test.shared
			if got := check(t, parse(t, base+test.harmful), lockout.Options{}); got.Verdict != test.verdict ||
				!strings.Contains(summary(got), test.says) {
				t.Errorf("got %s, want %s and %q in:\n%s", got.Verdict, test.verdict, test.says, summary(got))
			}
			if got := check(t, parse(t, base+test.harmless), lockout.Options{}); got.Verdict != lockout.Recovers ||
				strings.Contains(summary(got), test.says) {
				t.Errorf("the twin is %s:\n%s", got.Verdict, summary(got))
			}
		})
	}
}

func TestAssumptions(t *testing.T) {
	for name, test := range map[string]struct {
		cluster, assume string
		before, after   lockout.Verdict
	}{
		"StaysUp": {
			guard(newPods, "clientConfig: {url: 'https://example.com'}"),
			"about: webhook guard.example.com, that: StaysUp",
			lockout.Unknown,
			lockout.Recovers,
		},
		"BlocksNothing": {guard("rules: []"), "about: webhook guard.example.com, that: BlocksNothing", lockout.Unknown, lockout.Recovers},
		"RegistersNoWebhooks": {
			grant("app", "{apiGroups: ['*'], resources: ['*'], verbs: ['*']}"),
			"about: Deployment app/app, that: RegistersNoWebhooks",
			lockout.Unknown,
			lockout.Recovers,
		},
		"NeedsNothingElse": {
			guard(newPods, except("guard")) + workload("Deployment", "kube-system", "kube-dns") + service("kube-system", "kube-dns"),
			"about: Deployment guard/guard, that: NeedsNothingElse", lockout.Unknown, lockout.Recovers,
		},
		"Needs": {
			guard(newPods, except("guard")),
			"about: Deployment guard/guard, that: Needs, other: Deployment app/app",
			lockout.Recovers,
			lockout.Locks,
		},
		"Needs, of a plain one": {
			"", "about: Deployment app/app, that: Needs, other: Deployment app/gone", lockout.Recovers, lockout.Locks,
		},
		"one about something else": {guard("rules: []"), "about: webhook other, that: BlocksNothing", lockout.Unknown, lockout.Unknown},
	} {
		t.Run(name, func(t *testing.T) {
			objects := parse(t, server("guard")+server("app")+test.cluster)
			assumptions, err := lockout.ReadAssumptions(parse(t,
				doc("{apiVersion: narthex.dev/v1alpha1, kind: Assumptions, assume: [{%s, reason: r}]}", test.assume)))
			before := check(t, objects, lockout.Options{})
			after := check(t, objects, lockout.Options{Assumptions: assumptions})
			unused := strings.Contains(summary(after), "[unused-assumption]")
			if err != nil || before.Verdict != test.before || after.Verdict != test.after || unused != (test.before == test.after) {
				t.Errorf("%v; got %s, then %s:\n%s", err, before.Verdict, after.Verdict, summary(after))
			}
		})
	}
}

func TestLosingSomeNodes(t *testing.T) {
	node := func(name, zone string) string {
		return doc("{apiVersion: v1, kind: Node, metadata: {name: %s, labels: {topology.kubernetes.io/zone: %s, size: %[1]s}}}", name, zone)
	}
	pod := func(node, ready string) string {
		return doc(`{apiVersion: v1, kind: Pod, metadata: {namespace: guard, name: %s, labels: {app: guard}}, spec: {nodeName: %[1]s, containers: [{name: c}]},
  status: {conditions: [{type: Ready, status: %q}]}}`, node, ready)
	}
	cluster := node("a", "east") + node("b", "east") + node("c", "west") + pod("a", "True") + pod("b", "True") + pod("c", "False")
	selfish, nodeGuard := server("guard")+guard(newPods), guard(on("CREATE", "nodes"))
	for _, test := range []struct {
		webhook, lose string
		want          lockout.Verdict
	}{
		{selfish, "a", lockout.Recovers},
		{selfish, "size in (b,c)", lockout.Recovers},
		{selfish, "a,b", lockout.Locks},
		{selfish, "zone=east", lockout.Locks},
		{server("guard") + nodeGuard, "zone=east", lockout.Recovers},
		{server("guard", "nodeSelector: {size: a}") + nodeGuard, "zone=east", lockout.Locks},
	} {
		if got := check(t, parse(t, cluster+test.webhook), lockout.Options{Lose: []string{test.lose}}); got.Verdict != test.want {
			t.Errorf("losing %s: got %s, want %s:\n%s", test.lose, got.Verdict, test.want, summary(got))
		}
	}
}

func TestWeakSpots(t *testing.T) {
	cluster := server("guard") + guard(newPods, except("guard"))
	budget := doc("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: guard, name: b}, spec: {selector: {matchLabels: {app: guard}}}}")
	for want, source := range map[string]string{
		"":                       cluster + budget,
		"[no-disruption-budget]": cluster,
		"[one-replica]":          strings.Replace(cluster, "replicas: 2", "replicas: 1", 1),
		"[missing-namespace]": cluster + budget + service("lost", "lost") + workload("Deployment", "lost", "lost") +
			webhook("Mutating", "lost", on("*", "secrets"), "failurePolicy: Ignore"),
		"[one-node]": cluster + budget + doc(`{apiVersion: v1, kind: Pod, metadata: {namespace: guard, name: p, labels: {app: guard}},
  spec: {nodeName: a, containers: [{name: c}]}, status: {conditions: [{type: Ready, status: "True"}]}}`),
	} {
		got := check(t, parse(t, source), lockout.Options{})
		if got.Verdict != lockout.Recovers || len(got.Findings) != min(len(want), 1) || !strings.HasPrefix(summary(got), want) {
			t.Errorf("got %s, want only %q in:\n%s", got.Verdict, want, summary(got))
		}
	}
}
