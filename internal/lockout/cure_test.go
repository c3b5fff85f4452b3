package lockout_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/lockout/amend"
	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/test/harness"
)

// cure returns the prescription, and the source with it applied.
func cure(t *testing.T, source string, prune bool) (*lockout.Prescription, string) {
	t.Helper()
	docs, err := manifest.Parse("input", []byte(source))
	harness.Must(t, err)
	objects, err := manifest.Objects(docs)
	harness.Must(t, err)
	cluster := lockout.NewCluster()
	harness.Must(t, cluster.AddFiles(objects, "default"))
	p, err := cluster.Cure(t.Context(), lockout.CureOptions{Options: lockout.Options{Now: now}, Prune: prune})
	harness.Must(t, err)
	_, err = amend.Objects(objects, "default", p.Changes)
	harness.Must(t, err)
	sealed, err := manifest.YAML(docs)
	harness.Must(t, err)
	return p, string(sealed)
}

func skips(p *lockout.Prescription) (lines []string) {
	for _, c := range p.Cures {
		for _, w := range c.Webhooks {
			lines = append(lines, strings.TrimSuffix(w.Name, ".example.com")+": "+strings.TrimPrefix(c.Covers, "the exact pod of "))
		}
	}
	slices.Sort(lines)
	return lines
}

func only(namespaces ...string) string {
	return strings.Replace(except(namespaces...), "NotIn", "In", 1)
}

func TestCures(t *testing.T) {
	const ignore = "failurePolicy: Ignore"
	all := guard(newPods, except("guard"))
	for name, test := range map[string]struct {
		cluster string
		want    []string
	}{
		"nothing to cure": {all, nil},
		"self":            {guard(newPods), []string{"guard: Deployment guard/guard"}},
		"a check rather than a mutation": {
			all + server("mesh") + webhook("Mutating", "mesh", newPods, except("mesh")), []string{"guard: Deployment mesh/mesh"},
		},
		"two webhooks rather than an injector": {
			all + webhook("Mutating", "guard", newPods, except("guard")) +
				server("injector") + webhook("Mutating", "injector", newPods, except("injector")),
			[]string{"guard: Deployment injector/injector", "guard: Deployment injector/injector"},
		},
		// Starting a or b takes one condition, but leaves the other loop.
		"one pod for two loops": {
			guard(newPods, only("a", "b")) + server("a") + webhook("Validating", "a", newPods, only("guard")) +
				server("b") + webhook("Validating", "b", newPods, only("guard")),
			[]string{"a: Deployment guard/guard", "b: Deployment guard/guard"},
		},
		"network pods": {all + networkPlugin(true), []string{"guard: DaemonSet kube-system/net"}},
		"DNS, perhaps": {
			all + workload("Deployment", "kube-system", "kube-dns") + service("kube-system", "kube-dns"),
			[]string{"guard: Deployment kube-system/kube-dns"},
		},
		"bindings": {
			guard(on("CREATE", "pods/binding")), []string{"guard: the scheduler's bindings of pods named after Deployment guard/guard"},
		},
		"node creation": {guard(on("CREATE", "nodes")), []string{"guard: each kubelet's CREATE of its own nodes"}},
		"endpoint slices": {
			guard(on("*", "endpointslices")), []string{"guard: the EndpointSlices that the controller writes for Service guard/guard"},
		},
		"slow leases": {guard(on("*", "leases"), ignore, "timeoutSeconds: 5"), []string{
			"guard: updates by system:kube-controller-manager to its own Lease", "guard: updates by system:kube-scheduler to its own Lease",
		}},
		"only the slowest of the timeouts": {
			guard(newPods, ignore, "timeoutSeconds: 30", only("guard")) + webhook("Mutating", "quick", newPods, ignore, only("guard"),
				"clientConfig: {service: {namespace: guard, name: guard}}"),
			[]string{"guard: Deployment guard/guard"},
		},
		"a StatefulSet": {workload("StatefulSet", "db", "db") +
			service("db", "db") + webhook("Validating", "db", on("*", "pods"), only("db")), []string{
			"db: StatefulSet db/db", "db: the pod collector's deletion of pods named after StatefulSet db/db",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			source := server("guard") + server("app") + test.cluster
			p, sealed := cure(t, source, false)
			if diff := cmp.Diff(test.want, skips(p)); diff != "" {
				t.Error(diff, p.Obstacles)
			}
			if got := check(t, parse(t, sealed), lockout.Options{}); got.Verdict != lockout.Recovers {
				t.Errorf("the sealed cluster is %s:\n%s", got.Verdict, summary(got))
			}
			_, again := cure(t, sealed, true)
			if again != sealed || strings.Count(sealed, "failurePolicy") != strings.Count(source, "failurePolicy") {
				t.Errorf("sealing twice changed something, or a failurePolicy changed:\n%s", cmp.Diff(sealed, again))
			}
		})
	}
}

func TestWhatHasNoSafeCure(t *testing.T) {
	var full []string
	for i := range 64 {
		full = append(full, fmt.Sprintf("{name: c%d, expression: 'true'}", i))
	}
	for name, cluster := range map[string]string{
		"an orphan":              guard(newPods) + webhook("Validating", "gone", newPods, only("app")),
		"an expired certificate": guard(newPods, expiring(t, -1)),
		"a faulty condition":     guard(newPods, when("object.nothing")),
		"no room":                guard(newPods, "matchConditions: ["+strings.Join(full, ", ")+"]"),
		"a pod too large":        guard(newPods) + server("guard", "containers: [{name: c, args: ["+strings.Repeat("x", 100_000)+"]}]"),
	} {
		source := server("guard") + server("app") + cluster
		if p, sealed := cure(t, source, false); p.Cured() || sealed != source {
			t.Errorf("%s: got %s and %v", name, p.After.Verdict, skips(p))
		}
	}
}

func TestASealGoesStaleWithWhateverChangesThePod(t *testing.T) {
	_, sealed := cure(t, server("guard")+guard(newPods), false)
	for name, change := range map[string]string{
		"the template":            server("guard", "containers: [{name: c, image: newer}]"),
		"a LimitRange":            doc("{apiVersion: v1, kind: LimitRange, metadata: {namespace: guard, name: l}, spec: {limits: [{type: Container, default: {cpu: 1}}]}}"),
		"a pull secret":           doc("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: guard, name: default}, imagePullSecrets: [{name: s}]}"),
		"a default PriorityClass": doc("{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: p}, value: 1, globalDefault: true}"),
	} {
		if got := check(t, parse(t, sealed+change), lockout.Options{}); got.Verdict != lockout.Locks {
			t.Errorf("%s: got %s", name, got.Verdict)
		}
		_, both := cure(t, sealed+change, false)
		p, pruned := cure(t, both, true)
		count := func(text string) int { return strings.Count(text, "seal.narthex.dev/") }
		if count(both) != 2 || count(pruned) != 1 || p.After.Verdict != lockout.Recovers {
			t.Errorf("%s: got %d seals, then %d and %s", name, count(both), count(pruned), p.After.Verdict)
		}
	}
}

func TestWebhooksThatAllBlockEachOtherNeedAllButOneSealed(t *testing.T) {
	for _, n := range []int{6, 14} {
		var source string
		for i := range n {
			name := fmt.Sprint("w", i)
			source += server(name) + webhook("Validating", name, newPods, except(name))
		}
		p, _ := cure(t, source, false)
		if gaveUp := strings.Contains(strings.Join(p.Notes, ""), "too tangled"); len(p.Cures) != n-1 || gaveUp != (n == 14) {
			t.Errorf("%d webhooks: got %d seals; the search gave up: %t", n, len(p.Cures), gaveUp)
		}
	}
}

func TestNotes(t *testing.T) {
	p, _ := cure(t, server("guard")+webhook("Mutating", "guard", newPods)+server("early")+
		webhook("Mutating", "early", newPods, "failurePolicy: Ignore")+
		grant("guard", "{apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], verbs: [update]}"), false)
	harness.Contains(t, strings.Join(p.Notes, "\n"), "Not baked: the edits of the webhook guard.example.com",
		"early.example.com to the pod of Deployment guard/guard; if it makes any",
		"MutatingWebhookConfiguration guard may be rewritten by Deployment guard/guard")
}
