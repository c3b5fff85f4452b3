package tenants

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/test/harness"
)

const claimFormat = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s},
  spec: {storageClassName: standard, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`

func claimNamed(namespace, name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

// awaitBound returns the host's claim once the tenant's claim of that name is bound to it.
func (f *fixture) awaitBound(name string) *corev1.PersistentVolumeClaim {
	f.Helper()
	own, host := claimNamed(f.own, name), claimNamed(f.hostSide, name)
	harness.Eventually(f, name+" to be bound", func() error {
		f.tenant.Reload(f, own)
		return harness.Expect(own.Status.Phase == corev1.ClaimBound, own.Status)
	})
	f.host.Reload(f, host)
	f.must(harness.Expect(translate.SourceUID(host) == own.UID, host.Annotations))
	return host
}

// addClaim creates a claim in the tenant, with a volume on the host, and returns the host's claim.
func (f *fixture) addClaim(name string) *corev1.PersistentVolumeClaim {
	f.Helper()
	f.must(f.host.Create(f.Context(), harness.Parse(f, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s-%s},
  spec: {storageClassName: standard, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: example.com, volumeHandle: %[2]s},
    claimRef: {namespace: %[3]s, name: %[2]s}}}`, f.own, name, f.hostSide)))
	f.write(fmt.Sprintf(claimFormat, name))
	return f.awaitBound(name)
}

// intact fails if any of the host's objects has been deleted or replaced.
func (f *fixture) intact(objects ...client.Object) {
	f.Helper()
	for _, object := range objects {
		now := object.DeepCopyObject().(client.Object)
		f.host.Reload(f, now)
		if now.GetUID() != object.GetUID() || now.GetDeletionTimestamp() != nil {
			f.Fatalf("%s/%s was deleted", object.GetNamespace(), object.GetName())
		}
	}
}

func (f *fixture) awaitDeleted(objects ...client.Object) {
	f.Helper()
	for _, object := range objects {
		harness.Eventually(f, object.GetName()+" to be deleted", func() error {
			return f.lacks(f.host, object.DeepCopyObject().(client.Object), object.GetNamespace(), object.GetName())
		})
	}
}

func (f *fixture) hostNamespace() *corev1.Namespace {
	f.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: f.hostSide}}
	f.host.Reload(f, namespace)
	return namespace
}

// awaitHold waits for a hold, and checks that it lists the given objects, each as "Kind namespace/name State".
func (f *fixture) awaitHold(listed ...string) {
	f.Helper()
	hold := f.awaitTenant("OnHold").Status.Hold
	for _, want := range listed {
		if !slices.ContainsFunc(hold.Differences, func(d v1alpha1.TenantDifference) bool {
			return fmt.Sprintf("%s %s/%s %s", d.Kind, d.Namespace, d.Name, d.State) == want
		}) {
			f.Errorf("the hold lacks %q: %v", want, hold)
		}
	}
}

func TestAnOlderSnapshotPutsTheTenantOnHoldUntilItIsResumed(t *testing.T) {
	f := inNewTenant(t)
	oldClaim, deletedSince := f.addClaim("old"), f.addClaim("deleted-since")
	f.add("old", "")
	f.seen("old", running)
	oldPod, snapshot := f.onHost("old", running), f.snapshot()

	later := in(t, f.lab)
	newClaim, laterClaim := f.addClaim("new"), later.addClaim("data")
	f.add("new", "")
	newPod, laterNamespace := f.onHost("new", running), later.hostNamespace()
	f.must(f.tenant.Delete(t.Context(), claimNamed(f.own, "deleted-since")))
	f.awaitDeleted(deletedSince)

	f.must(f.lab.Restore(t.Context(), snapshot))
	f.awaitHold("PersistentVolumeClaim "+f.own+"/new OnlyOnHost", "Pod "+f.own+"/new OnlyOnHost", "Namespace /"+later.own+" OnlyOnHost",
		"PersistentVolumeClaim "+f.own+"/deleted-since OnlyInTenant")
	f.awaitGauge("narthex_tenant_on_hold", 1)
	harness.Contains(t, f.status(), "tenant "+f.lab.Object.Name+" OnHold", "narthex tenant resume")
	undecided := f.narthex("tenant", "resume", f.lab.Object.Name)
	f.must(harness.Expect(undecided.Status == 2, undecided))
	harness.Contains(t, undecided.Stdout+undecided.Stderr, later.own+"/data", "--keep", "--delete")
	f.outage(func() {})
	f.awaitGauge("narthex_tenant_on_hold", 1)
	f.intact(oldClaim, oldPod, newClaim, newPod, laterClaim, laterNamespace)

	f.resume("--keep")
	f.awaitDeleted(newPod)
	f.intact(oldClaim, oldPod, newClaim, laterClaim, laterNamespace)
	f.write(fmt.Sprintf(claimFormat, "new"))
	f.must(harness.Expect(f.awaitBound("new").UID == newClaim.UID, "another claim"))

	// The tenant never saw the kept claim in this namespace, so deleting the namespace says nothing about it.
	later.tenant.AddNamespace(t, later.own, nil)
	later.add("web", "")
	web := later.onHost("web", running)
	f.must(f.tenant.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: later.own}}))
	f.awaitDeleted(web)
	harness.Eventually(t, "the namespace to go", func() error { return f.lacks(f.tenant, &corev1.Namespace{}, "", later.own) })
	f.must(f.tenant.Delete(t.Context(), claimNamed(f.own, "new")))
	f.awaitDeleted(newClaim)
	f.intact(laterClaim, laterNamespace)

	// A second restore needs a decision of its own, even if only a pod is at stake.
	snapshot, taken := f.snapshot(), time.Now()
	f.add("newest", "")
	newestPod := f.onHost("newest", running)
	harness.Eventually(t, "a checkpoint", func() error {
		return harness.Expect(f.awaitTenant("Syncing").Status.Checkpoint.After(taken), f.lab.Object.Status.Checkpoint)
	})
	f.outage(func() { f.must(f.lab.Restore(t.Context(), snapshot)) })
	f.awaitHold("Pod " + f.own + "/newest OnlyOnHost")
	f.intact(newestPod)

	f.must(f.lab.Restore(t.Context(), t.TempDir()))
	harness.Eventually(t, "the wipe to be noticed", func() error {
		hold := f.awaitTenant("OnHold").Status.Hold
		return harness.Expect(hold.Differences[0].Name == "old", hold)
	})
	f.intact(oldClaim, oldPod)
	namespace := f.hostNamespace()
	f.resume("--delete")
	f.awaitDeleted(oldClaim, oldPod, namespace)
	f.intact(laterClaim)
}

// The syncer would put its finalizer back at once, so the tenant forbids that.
func TestADeletionThatSkipsTheFinalizerIsFollowedIfItIsSeen(t *testing.T) {
	f := in(t, automatic)
	host := f.addClaim("data")
	f.tenant.Add(t, harness.Parse(t, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: bare},
  spec: {matchConstraints: {resourceRules: [{operations: [UPDATE], apiGroups: [""], apiVersions: [v1], resources: [persistentvolumeclaims]}]},
    validations: [{expression: "!has(object.metadata.finalizers)"}]}}`))
	f.tenant.Add(t, harness.Parse(t, `{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: bare},
  spec: {policyName: bare, validationActions: [Deny], matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %s}}}}}`, f.own))
	own := claimNamed(f.own, "data")
	harness.Eventually(t, "finalizers to be refused", func() error {
		err := f.tenant.Patch(t.Context(), own, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"a": "b"}}}`)), client.DryRunAll)
		return harness.Expect(apierrors.IsInvalid(err), err)
	})
	f.patch(f.tenant, own, `metadata: {finalizers: null}`)
	f.must(f.tenant.Delete(t.Context(), own))
	f.must(f.lacks(f.tenant, own, f.own, "data"))
	f.awaitDeleted(host)
}

func TestMistakesWithTheTenantObjectLoseNothing(t *testing.T) {
	f := inNewTenant(t)
	claim, unwanted := f.addClaim("data"), f.addClaim("unwanted")
	f.add("web", "")
	f.seen("web", running)
	pod, namespace := f.onHost("web", running), f.hostNamespace()

	t.Log("the Tenant is deleted and applied again")
	f.deleteTenant()
	f.must(f.tenant.Delete(t.Context(), claimNamed(f.own, "unwanted")))
	f.add("meanwhile", "")
	f.applyTenant()
	f.onHost("meanwhile", running)
	f.awaitDeleted(unwanted)
	f.intact(claim, pod, namespace)
	var pods corev1.PodList
	f.must(f.host.List(t.Context(), &pods, client.MatchingFields{"metadata.name": "meanwhile"}))
	f.must(harness.Expect(len(pods.Items) == 1, pods.Items))

	t.Log("it is adopted with another tenant's kubeconfig")
	origin := f.awaitTenant("Syncing").Status.Origin
	f.deleteTenant()
	f.useKubeconfigOf(manual)
	f.lab.Object.Spec.Adopt = origin
	f.applyTenant()
	f.awaitHold("PersistentVolumeClaim "+f.own+"/data OnlyOnHost", "Namespace /"+f.own+" OnlyOnHost", "Pod "+f.own+"/web OnlyOnHost")
	f.intact(claim, pod, namespace)
	f.useKubeconfigOf(f.lab)
	f.awaitTenant("Syncing")

	t.Log("its kubeconfig is deleted")
	f.must(f.host.Delete(t.Context(), f.kubeconfigSecret()))
	f.awaitTenant("Invalid")
	f.add("unsynced", "")
	other := in(t, automatic)
	other.add("web", "")
	other.seen("web", running)
	f.must(f.lacks(f.host, &corev1.Pod{}, f.hostSide, "unsynced"))
	f.useKubeconfigOf(f.lab)
	f.seen("unsynced", running)

	t.Log("a claim is deleted unseen")
	f.outage(func() {
		f.patch(f.tenant, claimNamed(f.own, "data"), `metadata: {finalizers: null}`)
		f.must(f.tenant.Delete(t.Context(), claimNamed(f.own, "data")))
	})
	f.awaitHold("PersistentVolumeClaim " + f.own + "/data OnlyOnHost")

	t.Log("a Tenant that never got past its hold is deleted")
	f.deleteTenant()
	f.lab.Object.Spec.Adopt, f.lab.Object.Spec.DeletionPolicy = "", "Delete"
	f.applyTenant()
	f.awaitHold()
	f.deleteTenant()
	f.intact(claim, pod, namespace)
}
