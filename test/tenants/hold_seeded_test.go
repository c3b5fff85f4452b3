package tenants

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/test/harness"
)

var claimSeed = flag.Uint64("claims.seed", 0, "run the long test of mistakes, with this seed for their order and the choice of claims")

// claimModel is what the tenant believes. Claims are told apart by their UIDs on the host, which stand for their data.
type claimModel struct {
	*fixture
	random *rand.Rand
	// kept has no UID for a claim that has not reached the host yet.
	kept    map[client.ObjectKey]types.UID
	deleted []types.UID
}

func (m *claimModel) claims(c client.Client, options ...client.ListOption) []corev1.PersistentVolumeClaim {
	var list corev1.PersistentVolumeClaimList
	m.must(c.List(m.Context(), &list, options...))
	return list.Items
}

func (m *claimModel) names() []client.ObjectKey {
	return slices.SortedFunc(maps.Keys(m.kept), func(a, b client.ObjectKey) int { return strings.Compare(a.String(), b.String()) })
}

// apply creates each kept claim that the tenant lacks, as applying its manifests again would.
func (m *claimModel) apply() {
	missing := maps.Clone(m.kept)
	for _, claim := range m.claims(m.tenant) {
		delete(missing, client.ObjectKeyFromObject(&claim))
	}
	for name := range missing {
		m.must(client.IgnoreAlreadyExists(m.tenant.Create(m.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name.Namespace}})))
		claim := harness.Parse(m, claimFormat, name.Name)
		claim.SetNamespace(name.Namespace)
		m.must(m.tenant.Create(m.Context(), claim))
	}
}

// deleteSome deletes up to five claims, and at times the whole namespace of the first.
func (m *claimModel) deleteSome() {
	names := m.names()
	m.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	doomed := names[:1+m.random.IntN(5)]
	for _, name := range doomed {
		m.must(m.tenant.Delete(m.Context(), claimNamed(name.Namespace, name.Name)))
	}
	namespace := ""
	if m.random.IntN(3) == 0 {
		namespace = doomed[0].Namespace
		m.must(m.tenant.Delete(m.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}))
	}
	for _, name := range names {
		if name.Namespace == namespace || slices.Contains(doomed, name) {
			m.deleted = append(m.deleted, m.kept[name])
			delete(m.kept, name)
		}
	}
}

// settle waits until the host has each kept claim for the tenant's claim of that name, and none that was deleted.
func (m *claimModel) settle() {
	m.Helper()
	harness.Eventually(m, "the two sides to agree", func() error {
		own, host := map[client.ObjectKey]types.UID{}, map[client.ObjectKey]corev1.PersistentVolumeClaim{}
		for _, claim := range m.claims(m.tenant) {
			own[client.ObjectKeyFromObject(&claim)] = claim.UID
		}
		for _, claim := range m.claims(m.host, client.MatchingLabels{translate.IDLabel: translate.ID(m.lab.Object)}) {
			if slices.Contains(m.deleted, claim.UID) {
				return fmt.Errorf("%s was deleted, and is still on the host", claim.Name)
			}
			host[client.ObjectKey{Namespace: claim.Annotations[translate.NamespaceAnnotation], Name: claim.Name}] = claim
		}
		for name, uid := range m.kept {
			claim, exists := host[name]
			if uid != "" && (claim.UID != uid || claim.DeletionTimestamp != nil) {
				m.Fatalf("the tenant kept %s, and its data is gone", name)
			}
			if !exists || translate.SourceUID(&claim) != own[name] {
				return fmt.Errorf("%s is not synced", name)
			}
			m.kept[name] = claim.UID
		}
		return nil
	})
}

func TestNoMixOfMistakesLosesAKeptClaimOrLeavesADeletedOne(t *testing.T) {
	if *claimSeed == 0 {
		t.Skip(`it restarts a control plane three times; run "make mistakes"`)
	}
	const claimsPerRound = 25
	m := &claimModel{fixture: inNewTenant(t), random: rand.New(rand.NewPCG(*claimSeed, 0)), kept: map[client.ObjectKey]types.UID{}}
	m.configure(`{"spec": {"quota": {"persistentvolumeclaims": "200"}}}`)
	var snapshot string
	// A restore undoes the deletions that have not reached the host, so those are awaited first.
	restore := func(dir string, during func(func())) {
		m.deleteSome()
		m.settle()
		during(func() { m.must(m.lab.Restore(t.Context(), dir)) })
		m.awaitHold()
		m.resume("--keep")
	}
	running := func(do func()) { do() }
	afterDeletingAllKeys := func(do func()) {
		m.must(m.lab.DeleteAllKeys(t.Context()))
		harness.Eventually(t, "the sync to stop", func() error {
			m.host.Reload(t, m.lab.Object)
			return harness.Expect(!meta.IsStatusConditionTrue(m.lab.Object.Status.Conditions, v1alpha1.ConditionReady), "it is ready")
		})
		do()
	}
	withWrongKubeconfig := func(meanwhile func()) {
		m.useKubeconfigOf(manual)
		meanwhile()
		m.awaitHold()
		m.deleteSome()
		m.useKubeconfigOf(m.lab)
	}
	mistakes := map[string]func(){
		"restore":                 func() { restore(snapshot, running) },
		"restore during a kill":   func() { restore(snapshot, m.duringOutage) },
		"wipe":                    func() { restore(t.TempDir(), afterDeletingAllKeys) },
		"wrong kubeconfig":        func() { withWrongKubeconfig(func() {}) },
		"deletions during a kill": func() { m.duringOutage(m.deleteSome) },
		"kill during deletions":   func() { m.deleteSome(); m.duringOutage(func() {}) },
		"Tenant applied again":    func() { m.deleteTenant(); m.deleteSome(); m.applyTenant() },
		"adopt with the wrong kubeconfig": func() {
			m.deleteTenant()
			m.lab.Object.Spec.Adopt = m.lab.Object.Status.Origin
			withWrongKubeconfig(m.applyTenant)
		},
	}
	order := slices.Sorted(maps.Keys(mistakes))
	m.random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	for round, mistake := range order {
		t.Log(mistake)
		snapshot = m.snapshot()
		for i := range claimsPerRound {
			m.kept[client.ObjectKey{Namespace: fmt.Sprint("round-", round, "-", m.random.IntN(3)), Name: fmt.Sprint("claim-", i)}] = ""
		}
		m.apply()
		m.settle()
		mistakes[mistake]()
		m.awaitTenant("Syncing")
		m.apply()
		m.settle()
	}
	t.Logf("%d claims kept and %d deleted", len(m.kept), len(m.deleted))
}
