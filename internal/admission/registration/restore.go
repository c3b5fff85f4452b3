package registration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// maxUninstallTime is how long a recreated configuration depends on the chart's ClusterRole.
const maxUninstallTime = 5 * time.Minute

// aksOptOutAnnotation keeps AKS from adding namespace selectors, which it and the leader would overwrite in turn forever.
const aksOptOutAnnotation = "admissions.enforcer/disabled"

// Helm upgrades and removes an object only if it has the release's values for these.
var (
	releaseLabels      = []string{"app.kubernetes.io/name", "app.kubernetes.io/instance", "app.kubernetes.io/managed-by"}
	releaseAnnotations = []string{"meta.helm.sh/release-name", "meta.helm.sh/release-namespace"}
)

// Recreate creates each configuration that is missing, without entries. c may read from a cache, and live must not.
//
// Helm deletes the configurations before the replicas, so a deletion may be the start of an uninstall. The chart's
// ClusterRole therefore owns what is recreated, and the garbage collector removes that with the chart.
func Recreate(ctx context.Context, c client.Client, live client.Reader) error {
	for _, object := range []client.Object{&admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfiguration{}} {
		err := c.Get(ctx, client.ObjectKey{Name: Name}, object)
		if apierrors.IsNotFound(err) {
			err = create(ctx, c, live, object)
		}
		if err != nil {
			return fmt.Errorf("restoring a deleted webhook configuration: %w", err)
		}
	}
	return nil
}

func create(ctx context.Context, c client.Client, live client.Reader, empty client.Object) error {
	role := &rbacv1.ClusterRole{}
	switch err := live.Get(ctx, client.ObjectKey{Name: Name}, role); {
	case apierrors.IsNotFound(err) || role.DeletionTimestamp != nil:
		return errors.New("the ClusterRole " + Name + " is gone too, as after an uninstall; upgrade the chart to restore both")
	case err != nil:
		return err
	}
	kind, err := c.GroupVersionKindFor(empty)
	if err != nil {
		return err
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetName(Name)
	object.SetLabels(pick(role.Labels, releaseLabels))
	object.SetAnnotations(labels.Merge(pick(role.Annotations, releaseAnnotations), labels.Set{aksOptOutAnnotation: "true"}))
	object.SetOwnerReferences([]metav1.OwnerReference{{
		APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole", Name: role.Name, UID: role.UID,
	}})
	// An apply names its object, so RBAC can limit even its creation to that name.
	return c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("narthex"))
}

func pick(from map[string]string, keys []string) map[string]string {
	picked := map[string]string{}
	for _, key := range keys {
		if value, found := from[key]; found {
			picked[key] = value
		}
	}
	return picked
}

// Detach undoes Recreate's owner once no uninstall has followed. Otherwise deleting
// the ClusterRole by mistake would remove the webhooks, and the right to restore them.
func (c Configurations) Detach(ctx context.Context, writer client.Writer, now time.Time) error {
	for _, object := range []client.Object{c.Validating.DeepCopy(), c.Mutating.DeepCopy()} {
		owners := object.GetOwnerReferences()
		i := slices.IndexFunc(owners, func(owner metav1.OwnerReference) bool { return owner.Kind == "ClusterRole" && owner.Name == Name })
		if i < 0 || now.Sub(object.GetCreationTimestamp().Time) < maxUninstallTime {
			continue
		}
		object.SetOwnerReferences(slices.Delete(owners, i, i+1))
		if err := writer.Update(ctx, object); err != nil {
			return fmt.Errorf("removing the owner of a restored webhook configuration: %w", err)
		}
	}
	return nil
}

// Blank reports whether either configuration has lost its entries. The mutating one needs
// none unless the validating one has some that enforce policies now.
func (c Configurations) Blank() bool {
	_, registered := c.Endpoint()
	return !registered || len(c.Mutating.Webhooks) == 0 && slices.ContainsFunc(c.Validating.Webhooks, func(w admissionv1.ValidatingWebhook) bool {
		return strings.HasSuffix(w.Name, ".validate.narthex.dev") && !strings.HasPrefix(w.Name, "resume-")
	})
}

// LastEntries keeps the last entries of each configuration, because their seals are stored nowhere else.
type LastEntries struct {
	mutating   []admissionv1.MutatingWebhook
	validating []admissionv1.ValidatingWebhook
}

// Fill returns c with its last entries in each configuration that has none.
func (m *LastEntries) Fill(c Configurations) Configurations {
	filled := Configurations{Mutating: c.Mutating.DeepCopy(), Validating: c.Validating.DeepCopy()}
	if len(filled.Mutating.Webhooks) > 0 {
		m.mutating = filled.Mutating.Webhooks
	}
	if len(filled.Validating.Webhooks) > 0 {
		m.validating = filled.Validating.Webhooks
	}
	filled.Mutating.Webhooks, filled.Validating.Webhooks = m.mutating, m.validating
	return filled
}
