package tenant

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	apiversion "k8s.io/apimachinery/pkg/version"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	finalizer     = "narthex.dev/tenant"
	probeInterval = 10 * time.Second
	// mostObjects bounds what one tenant can make the shared process keep.
	mostObjects = 50_000
	// newestMinor is that of the API types. A newer server's fields would be dropped unseen.
	newestMinor = 37
	// reasonInvalid is for the operator's own mistakes.
	reasonInvalid = "Invalid"
)

// keeper looks after one Tenant, in a goroutine of its own, so that one that hangs delays no other.
type keeper struct {
	*leader
	name    string
	changed chan struct{}

	session *syncer.Session
	clients syncer.Clients
	// version stands for everything that the session was made from.
	version string
	// overfull is the version that had too many objects. It is not tried again.
	overfull string
}

// trouble is a reason for Ready to be false.
type trouble struct {
	reason string
	error
}

func (k *keeper) run(ctx context.Context, retire func(*keeper) bool) {
	defer k.pause()
	for {
		pause, t := wait.Jitter(probeInterval, 0.2), &v1alpha1.Tenant{}
		if err := k.cached.Get(ctx, client.ObjectKey{Name: k.name}, t); err != nil {
			k.pause()
			k.ready.DeleteLabelValues(k.name)
			if apierrors.IsNotFound(err) && retire(k) {
				return
			}
		} else if settled, err := k.tend(ctx, t); err != nil || !settled {
			pause = probeInterval / 20
			if err != nil && !apierrors.IsConflict(err) && ctx.Err() == nil {
				k.log.Error("could not look after a tenant", "tenant", k.name, "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-k.changed:
		case <-time.After(pause):
		}
	}
}

func (k *keeper) pause() {
	if k.session != nil {
		k.session.Stop()
	}
	k.session, k.version = nil, ""
}

func (k *keeper) tend(ctx context.Context, t *v1alpha1.Tenant) (settled bool, err error) {
	if t.DeletionTimestamp != nil {
		k.pause()
		return k.release(ctx, t)
	}
	if controllerutil.AddFinalizer(t, finalizer) {
		if err := k.host.Live.Update(ctx, t); err != nil {
			return false, err
		}
	}
	before := t.Status.DeepCopy()
	ready := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue, Reason: "Syncing", ObservedGeneration: t.Generation,
	}
	t.Status.Origin = translate.Origin(t)
	if problem := k.keepSession(ctx, t); problem != nil {
		ready.Status = metav1.ConditionFalse
		ready.Reason = problem.reason
		ready.Message = fmt.Sprintf("%.500s", problem.Error())
		k.ready.WithLabelValues(k.name).Set(0)
	} else {
		k.ready.WithLabelValues(k.name).Set(1)
	}
	meta.SetStatusCondition(&t.Status.Conditions, ready)
	if !equality.Semantic.DeepEqual(before, &t.Status) {
		err = k.host.Live.Status().Update(ctx, t)
	}
	return ready.Reason != "Reading", err
}

func (k *keeper) keepSession(ctx context.Context, t *v1alpha1.Tenant) *trouble {
	secret := &corev1.Secret{}
	err := k.host.Live.Get(ctx, client.ObjectKey{Namespace: k.SecretNamespace, Name: t.Spec.KubeconfigSecretRef.Name}, secret)
	if err != nil {
		return &trouble{reasonInvalid, fmt.Errorf("reading the kubeconfig in %s: %w", k.SecretNamespace, err)}
	}
	current := fmt.Sprint(t.UID, t.Generation, t.Labels, secret.ResourceVersion)
	if k.session != nil && k.session.Objects() > mostObjects {
		k.overfull = k.version
	}
	if current == k.overfull {
		k.pause()
		return &trouble{
			"TooLarge",
			fmt.Errorf("the tenant has more than %d objects of the synced kinds; remove some, then change a label of the Tenant", mostObjects),
		}
	}
	if current != k.version {
		k.pause()
		if problem := k.begin(ctx, t, secret); problem != nil {
			return problem
		}
		k.version = current
	} else if problem := k.probe(ctx, t); problem != nil {
		if problem.reason != "Unreachable" {
			k.pause()
		}
		return problem
	}
	used, most, synced := k.session.Usage()
	if !synced {
		return &trouble{"Reading", errors.New("the tenant's objects have not all been read yet")}
	}
	t.Status.Used, t.Status.Quota = used, most
	return nil
}

func (k *keeper) begin(ctx context.Context, t *v1alpha1.Tenant, secret *corev1.Secret) *trouble {
	config, err := restConfig(secret)
	var server *url.URL
	if err == nil {
		server, err = url.Parse(config.Host)
	}
	var parsed *translate.Tenant
	if err == nil {
		parsed, err = translate.New(t.DeepCopy(), server.Host)
	}
	if err == nil {
		err = k.checkRange(ctx, parsed)
	}
	if err == nil {
		k.clients, err = connect(config)
	}
	if err != nil {
		return &trouble{reasonInvalid, err}
	}
	if problem := k.probe(ctx, t); problem != nil {
		return problem
	}
	if k.session, err = k.host.Begin(ctx, parsed, k.clients); err != nil {
		return &trouble{reasonInvalid, err}
	}
	return nil
}

// checkRange lets the older of two tenants keep a Service range that they share.
func (k *keeper) checkRange(ctx context.Context, t *translate.Tenant) error {
	var all v1alpha1.TenantList
	if err := k.cached.List(ctx, &all, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for _, other := range all.Items {
		older := cmp.Or(other.CreationTimestamp.Compare(t.CreationTimestamp.Time), cmp.Compare(other.Name, t.Name)) < 0
		if theirs, err := netip.ParsePrefix(other.Spec.Network.ServiceCIDR); err == nil && older && theirs.Overlaps(t.Services) {
			return fmt.Errorf("spec.network.serviceCIDR overlaps that of the tenant %s", other.Name)
		}
	}
	return nil
}

// probe also makes sure that this is the cluster whose objects are on the host. To sync
// another, empty one would delete them all.
func (k *keeper) probe(ctx context.Context, t *v1alpha1.Tenant) *trouble {
	ctx, cancel := context.WithTimeout(ctx, probeInterval)
	defer cancel()
	system, info := &corev1.Namespace{}, &apiversion.Info{}
	if err := k.clients.Live.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, system); err != nil {
		return &trouble{"Unreachable", err}
	}
	if t.Status.Cluster = cmp.Or(t.Status.Cluster, string(system.UID)); t.Status.Cluster != string(system.UID) {
		return &trouble{
			"AnotherCluster", errors.New("the API server is not the one that was synced; if that is intended, clear status.cluster"),
		}
	}
	data, err := k.clients.Typed.Discovery().RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if err := cmp.Or(err, json.Unmarshal(data, info)); err != nil {
		return &trouble{"Unreachable", err}
	}
	if parsed, err := version.ParseGeneric(info.GitVersion); err != nil ||
		parsed.WithPatch(0).GreaterThan(version.MajorMinor(1, newestMinor)) {
		return &trouble{"Unsupported", fmt.Errorf("this build syncs Kubernetes up to 1.%d", newestMinor)}
	}
	return nil
}

// release keeps the host namespaces, with their pods and claims, unless told otherwise.
func (k *keeper) release(ctx context.Context, t *v1alpha1.Tenant) (done bool, err error) {
	var namespaces corev1.NamespaceList
	if t.Spec.DeletionPolicy == "Delete" {
		if err := k.host.Live.List(ctx, &namespaces,
			client.MatchingLabels{translate.IDLabel: translate.ID(t), v1alpha1.TenantLabel: t.Name}); err != nil {
			return false, err
		}
	}
	for _, namespace := range namespaces.Items {
		if namespace.DeletionTimestamp == nil {
			err = errors.Join(err, client.IgnoreNotFound(k.host.Live.Delete(ctx, &namespace, client.Preconditions{UID: &namespace.UID})))
		}
	}
	if err == nil && controllerutil.RemoveFinalizer(t, finalizer) {
		err = client.IgnoreNotFound(k.host.Live.Update(ctx, t))
	}
	return err == nil, err
}
