package install

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/test/harness"
)

var configurationKinds = []string{"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"}

// own returns the object of an admission kind that is called narthex, as the chart would have it.
func (f *fixture) own(version, kind string) *unstructured.Unstructured {
	return harness.Parse(f, "{apiVersion: admissionregistration.k8s.io/%s, kind: %s, metadata: {name: narthex}}", version, kind)
}

// blank does what "kubectl replace" does with the chart's manifest.
func (f *fixture) blank(kind string) {
	f.Helper()
	f.must(retry.RetryOnConflict(retry.DefaultRetry, func() error {
		stored, replacement := f.own("v1", kind), f.own("v1", kind)
		f.Reload(f, stored)
		replacement.SetResourceVersion(stored.GetResourceVersion())
		return f.Update(f.Context(), replacement)
	}))
}

// deleteAndAwaitReturn returns once another object has the name.
func (f *fixture) deleteAndAwaitReturn(object client.Object) {
	f.Helper()
	key := client.ObjectKeyFromObject(object)
	harness.Eventually(f, fmt.Sprint(key, " to exist"), func() error { return f.Get(f.Context(), key, object) })
	deleted := object.GetUID()
	f.must(f.Delete(f.Context(), object))
	harness.Eventually(f, fmt.Sprint(key, " to return"), func() error {
		return errors.Join(f.Get(f.Context(), key, object), harness.Expect(object.GetUID() != deleted, "the old one"))
	})
}

func (f *fixture) awaitCompiled() {
	f.Helper()
	harness.Eventually(f, "the policy to be compiled", func() error {
		conditions := f.AwaitPolicy(f, f.name, v1alpha1.ReasonActive).Status.Conditions
		return harness.Expect(meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionInServer), conditions)
	})
}

func TestEveryObjectThatAdmissionCreatesReturns(t *testing.T) {
	f := newFixture(t)
	f.enforce("sandbox")
	objects := []client.Object{
		harness.Parse(t, "{apiVersion: v1, kind: Secret, metadata: {namespace: narthex-secrets, name: %s}}", certs.SecretName),
		harness.Parse(t, "{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: kube-system, name: narthex}}"),
		f.own("v1", "MutatingWebhookConfiguration"),
	}
	if harness.AtLeast(cluster, "1.34") { // an older API server cannot run a policy that mutates
		f.awaitCompiled()
		objects = append(objects, f.own("v1beta1", "MutatingAdmissionPolicy"), f.own("v1beta1", "MutatingAdmissionPolicyBinding"),
			f.own("v1", "ValidatingAdmissionPolicy"), f.own("v1", "ValidatingAdmissionPolicyBinding"))
	}
	for _, object := range append(objects, f.own("v1", "ValidatingWebhookConfiguration")) {
		f.deleteAndAwaitReturn(object)
	}
	f.awaitStatus(0, "ok registration", "1 of 1 in force")
	f.awaitPool("sandbox")
	f.awaitMetrics("narthex_webhooks_registered 1", `narthex_policies{state="Active"} 1`)
}

func TestDeletingTheLeaseDoesNotChangeTheLeader(t *testing.T) {
	f := newFixture(t)
	follower, err := cluster.Serve(t.Context(), serveFlags...)
	f.must(err)
	defer follower.Kill()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "narthex"}}
	f.Reload(t, lease)
	leader := *lease.Spec.HolderIdentity
	started := lease.Spec.RenewTime.Time
	harness.Eventually(t, "two renewals, by when the follower has read the Lease", func() error {
		f.Reload(t, lease)
		return harness.Expect(lease.Spec.RenewTime.Sub(started) > 3*time.Second, lease.Spec.RenewTime)
	})

	// The follower gets the first try.
	replica.Signal(syscall.SIGSTOP)
	defer replica.Signal(syscall.SIGCONT)
	f.must(f.Delete(t.Context(), lease))
	harness.Eventually(t, "the follower to try", func() error {
		log, err := os.ReadFile(follower.Log)
		f.must(err)
		recreated := f.Get(t.Context(), client.ObjectKeyFromObject(lease), lease) == nil
		return harness.Expect(recreated || bytes.Contains(log, []byte("deleted while another replica held it")), "no attempt")
	})
	replica.Signal(syscall.SIGCONT)
	harness.Eventually(t, "the Lease", func() error { return f.Get(t.Context(), client.ObjectKeyFromObject(lease), lease) })
	if got := *lease.Spec.HolderIdentity; got != leader {
		t.Errorf("%s leads, and not %s", got, leader)
	}
}

func TestWebhookConfigurationsReturnWithTheirSeals(t *testing.T) {
	f := newFixture(t)
	// A policy that is not compiled keeps its entries for new pods.
	f.restart("--compile=false")
	defer f.restart()
	f.enforce("sandbox")
	seal := admissionv1.MatchCondition{Name: "seal.narthex.dev/test", Expression: `object.metadata.name != "sealed"`}
	awaitSeals := func(check func(registration.Configurations) error) {
		t.Helper()
		harness.Eventually(t, "the seals", func() error {
			current, err := registration.Read(t.Context(), f)
			if err != nil {
				return err
			}
			return check(current)
		})
	}
	awaitSeals(func(current registration.Configurations) error {
		// Narthex keeps a seal only on the entries for new pods, and so shows that it has seen it.
		for i := range current.Mutating.Webhooks {
			current.Mutating.Webhooks[i].MatchConditions = []admissionv1.MatchCondition{seal}
		}
		for i := range current.Validating.Webhooks {
			current.Validating.Webhooks[i].MatchConditions = []admissionv1.MatchCondition{seal}
		}
		return errors.Join(f.Update(t.Context(), current.Mutating), f.Update(t.Context(), current.Validating))
	})
	sealedOnce := func(current registration.Configurations) error {
		var sealed []string
		for _, w := range current.Mutating.Webhooks {
			if slices.Contains(w.MatchConditions, seal) {
				sealed = append(sealed, w.Name)
			}
		}
		for _, w := range current.Validating.Webhooks {
			if slices.Contains(w.MatchConditions, seal) {
				sealed = append(sealed, w.Name)
			}
		}
		return harness.Expect(slices.Equal(sealed, []string{"create-0.mutate.narthex.dev", "create-0.validate.narthex.dev"}), sealed)
	}
	awaitSeals(sealedOnce)
	for _, kind := range configurationKinds {
		f.blank(kind)
		awaitSeals(sealedOnce)
		f.deleteAndAwaitReturn(f.own("v1", kind))
		awaitSeals(sealedOnce)
	}
	f.awaitPool("sandbox")
}

func TestARestoredConfigurationGoesWithTheChart(t *testing.T) {
	f := newFixture(t)
	f.enforce("sandbox")
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "narthex"}}
	// The leader keeps its rights through a copy, so that it can report on what follows.
	f.Reload(t, role)
	f.Add(t, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: f.name}, Rules: role.Rules})
	f.Add(t, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: f.name}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: f.name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "kube-system", Name: "narthex"}},
	})
	for _, kind := range configurationKinds {
		f.deleteAndAwaitReturn(f.own("v1", kind))
	}
	f.must(f.Delete(t.Context(), role))
	for _, kind := range configurationKinds {
		f.awaitGone(f.own("v1", kind))
	}
	f.AwaitPolicy(t, f.name, v1alpha1.ReasonUnregistered)
	f.awaitMetrics("narthex_webhooks_registered 0", `narthex_policies{state="Active"} 0`, `narthex_policies{state="Unregistered"} 1`)
	f.awaitStatus(1, "a webhook configuration is missing", "0 of 1 in force")

	f.must(cluster.Install(t.Context()))
	f.AwaitPolicy(t, f.name, v1alpha1.ReasonActive)
	f.awaitPool("sandbox")
}

func TestARestoredConfigurationOutlivesTheClusterRoleLater(t *testing.T) {
	f := newFixture(t)
	restored := f.own("v1", "MutatingWebhookConfiguration")
	f.deleteAndAwaitReturn(restored)
	if restored.GetAnnotations()["admissions.enforcer/disabled"] != "true" {
		t.Error("AKS would edit the restored configuration")
	}
	for _, step := range []struct {
		after  time.Duration
		owners int
	}{{0, 1}, {time.Hour, 0}} {
		harness.Eventually(t, "the owner", func() error {
			current, err := registration.Read(t.Context(), f)
			f.must(err)
			return current.Detach(t.Context(), f, time.Now().Add(step.after))
		})
		f.Reload(t, restored)
		if owners := restored.GetOwnerReferences(); len(owners) != step.owners {
			t.Errorf("after %s the owners are %v", step.after, owners)
		}
	}
}

func TestStatusCountsNoPolicyWhileTheConfigurationsAreBlank(t *testing.T) {
	f := newFixture(t)
	f.enforce("sandbox")
	f.must(replica.Terminate(t.Context()))
	for _, kind := range configurationKinds {
		f.blank(kind)
		f.awaitStatus(1, "blank, so pods may be admitted unchecked", "0 of 1 in force")
	}
	f.start()
	f.awaitStatus(0, "1 of 1 in force")
}
