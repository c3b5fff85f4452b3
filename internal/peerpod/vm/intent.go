package vm

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// An intent is a ConfigMap that shows that this cluster asked for a VM, even after the VM's record has
// gone. The VM's own marks cannot show that, since a restored copy of the cluster makes the same ones.
// An open intent holds a slot, as its record does. A closed one is for a VM that may yet turn up.
const (
	// IntentLabel is on every intent, and says whether it is open or closed.
	IntentLabel  = "narthex.dev/vm-intent"
	intentOpen   = "open"
	intentClosed = "closed"

	recordKey   = "record"
	closedAtKey = "closed-at"
	// closedIntentLifetime is how late a VM may appear and still be known as this cluster's.
	closedIntentLifetime = 24 * time.Hour
)

// IntentName names the intent of the record with a UID.
func IntentName(record types.UID) string { return "vm-" + string(record) }

func (c *Controller) intentOf(record *v1alpha1.PodVM) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: c.Clouds.SecretNamespace, Name: IntentName(record.UID)}}
}

// ListIntents returns the intents in a namespace.
func ListIntents(ctx context.Context, reader client.Reader, namespace string, only ...client.ListOption) ([]corev1.ConfigMap, error) {
	var intents corev1.ConfigMapList
	if err := reader.List(ctx, &intents, append(only, client.InNamespace(namespace), client.HasLabels{IntentLabel})...); err != nil {
		return nil, fmt.Errorf("listing the VMs' intents: %w", err)
	}
	return intents.Items, nil
}

// RecordOf returns what an intent remembers of its record, and whether it is open.
func RecordOf(intent *corev1.ConfigMap) (record *v1alpha1.PodVM, open bool) {
	record = &v1alpha1.PodVM{}
	err := json.Unmarshal([]byte(intent.Data[recordKey]), record)
	return record, err == nil && intent.Labels[IntentLabel] == intentOpen
}

// summarize keeps what it takes to count a record's VM, and to delete it.
func summarize(record *v1alpha1.PodVM) string {
	spec, status := record.Spec, record.Status
	spec.Connection = nil
	data, _ := json.Marshal(v1alpha1.PodVM{ // a PodVM always encodes
		ObjectMeta: metav1.ObjectMeta{Name: record.Name, UID: record.UID},
		Spec:       spec,
		Status:     v1alpha1.PodVMStatus{Pool: status.Pool, Tenant: status.Tenant, Shape: status.Shape, UnsureUntil: status.UnsureUntil},
	})
	return string(data)
}

func (c *Controller) applyIntent(ctx context.Context, record *v1alpha1.PodVM, state string, data map[string]string) error {
	intent := applycorev1.ConfigMap(IntentName(record.UID), c.Clouds.SecretNamespace).
		WithLabels(map[string]string{IntentLabel: state, v1alpha1.VMPoolLabel: record.Status.Pool}).WithData(data)
	if err := c.Live.Apply(ctx, intent, client.ForceOwnership); err != nil {
		return fmt.Errorf("writing the VM's intent: %w", err)
	}
	return nil
}

// writeIntent comes before each call that may create the VM.
func (c *Controller) writeIntent(ctx context.Context, record *v1alpha1.PodVM) error {
	return c.applyIntent(ctx, record, intentOpen, map[string]string{recordKey: summarize(record)})
}

// restoreIntent writes an intent that is missing or out of date.
func (c *Controller) restoreIntent(ctx context.Context, record *v1alpha1.PodVM) error {
	if !mayHaveVM(record) {
		return nil
	}
	intent := c.intentOf(record)
	if err := c.Cached.Get(ctx, client.ObjectKeyFromObject(intent), intent); client.IgnoreNotFound(err) != nil {
		return err
	}
	if intent.Data[recordKey] == summarize(record) {
		return nil
	}
	return c.writeIntent(ctx, record)
}

// closeIntent gives up the intent's slot. If the cloud may have made the VM but the record
// never had its address, the intent stays, so that the sweep knows that VM should it appear.
func (c *Controller) closeIntent(ctx context.Context, record *v1alpha1.PodVM) error {
	if record.Status.UnsureUntil == nil || record.Status.Address != "" {
		return client.IgnoreNotFound(c.Live.Delete(ctx, c.intentOf(record)))
	}
	return c.applyIntent(ctx, record, intentClosed, map[string]string{
		recordKey: summarize(record), closedAtKey: time.Now().UTC().Format(time.RFC3339),
	})
}

// ReconcileIntent deletes the VM of an open intent whose record has been removed by force.
func (c *Controller) ReconcileIntent(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	// The caches only rule a loss out. It takes the API server to show one.
	record, err := lostRecord(ctx, c.Cached, req.NamespacedName)
	if record != nil {
		record, err = lostRecord(ctx, c.Live, req.NamespacedName)
	}
	if record == nil {
		return reconcile.Result{}, err
	}
	if pause, err := c.removeVM(ctx, record); pause > 0 || err != nil {
		return reconcile.Result{RequeueAfter: pause}, err
	}
	return reconcile.Result{}, c.closeIntent(ctx, record)
}

// lostRecord returns the record of an open intent if that record holds no slot any more, or else nil.
func lostRecord(ctx context.Context, reader client.Reader, key client.ObjectKey) (*v1alpha1.PodVM, error) {
	intent := &corev1.ConfigMap{}
	if err := reader.Get(ctx, key, intent); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	record, open := RecordOf(intent)
	if !open {
		return nil, nil
	}
	// Unlike a read by name, a list fails if the whole kind is not served.
	var stored v1alpha1.PodVMList
	if err := reader.List(ctx, &stored, client.MatchingFields{ByName: record.Name}); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(stored.Items, func(r v1alpha1.PodVM) bool { return r.UID == record.UID && r.Status.Phase.Counts() }) {
		return nil, nil
	}
	return record, nil
}
