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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// newestMinor is that of the API types. A newer server's fields would be dropped unseen.
	newestMinor = 37
	// tooLargeDelay is how long a tenant that was too large is left unread.
	tooLargeDelay = time.Minute
)

// sessionInputs changes when a Tenant needs a new session.
func sessionInputs(t *v1alpha1.Tenant) string {
	return fmt.Sprint(t.UID, t.Generation, t.Labels, t.Annotations[v1alpha1.ResumeAnnotation])
}

// keepSession returns nil if the tenant is being synced.
func (k *keeper) keepSession(ctx context.Context, t *v1alpha1.Tenant) *trouble {
	if k.storeOf != t.UID {
		k.pause()
		k.store, k.storeOf = syncer.Store{Cluster: types.UID(t.Status.Cluster)}, t.UID
		if t.Status.Checkpoint != nil {
			k.store.Checkpoint = t.Status.Checkpoint.Time
		}
	}
	secret := &corev1.Secret{}
	if err := k.host.Live.Get(ctx, client.ObjectKey{Namespace: k.SecretNamespace, Name: t.Spec.KubeconfigSecretRef.Name}, secret); err != nil {
		if apierrors.IsNotFound(err) {
			k.pause()
		}
		return &trouble{reasonInvalid, fmt.Errorf("reading the kubeconfig in %s: %w", k.SecretNamespace, err)}
	}
	if current := sessionInputs(t) + secret.ResourceVersion; current != k.version {
		k.pause()
		k.version, k.readAt = current, time.Time{}
	}
	if k.session == nil {
		if err := k.begin(ctx, t, secret); err != nil {
			return &trouble{reasonInvalid, err}
		}
	}
	if time.Now().Before(k.readAt) {
		return &trouble{reasonTooLarge, k.tooLarge}
	}
	if problem := k.checkVersion(ctx); problem != nil {
		return problem
	}
	return k.probe(ctx, t)
}

func (k *keeper) begin(ctx context.Context, t *v1alpha1.Tenant, secret *corev1.Secret) error {
	config, err := restConfig(secret)
	if err != nil {
		return err
	}
	server, err := url.Parse(config.Host)
	if err != nil {
		return err
	}
	parsed, err := translate.New(t.DeepCopy(), server.Host)
	if err != nil {
		return err
	}
	if err := k.checkRange(ctx, parsed); err != nil {
		return err
	}
	connection, err := connect(config)
	if err != nil {
		return err
	}
	if k.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, connection.HTTPClient); err != nil {
		return err
	}
	k.session, err = k.host.Begin(ctx, parsed, connection, k.store, k.wake)
	return err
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

func (k *keeper) checkVersion(ctx context.Context) *trouble {
	ctx, cancel := context.WithTimeout(ctx, probeInterval)
	defer cancel()
	data, err := k.discovery.RESTClient().Get().AbsPath("/version").DoRaw(ctx)
	if err != nil {
		return &trouble{reasonUnreachable, err}
	}
	var info apiversion.Info
	if err := json.Unmarshal(data, &info); err != nil {
		return &trouble{reasonUnreachable, fmt.Errorf("reading the API server's version: %w", err)}
	}
	if parsed, err := version.ParseGeneric(info.GitVersion); err != nil || parsed.WithPatch(0).GreaterThan(version.MajorMinor(1, newestMinor)) {
		k.pause()
		return &trouble{reasonUnsupported, fmt.Errorf("this build syncs Kubernetes up to 1.%d", newestMinor)}
	}
	return nil
}

// probe leaves status.hold as it is until the session has compared the two sides.
func (k *keeper) probe(ctx context.Context, t *v1alpha1.Tenant) *trouble {
	hold, err := k.session.Probe(ctx)
	switch {
	case errors.Is(err, syncer.ErrTooLarge):
		k.pause()
		k.tooLarge, k.readAt = fmt.Errorf("%w; raise spec.quota.bytes, or have the tenant delete some", err), time.Now().Add(tooLargeDelay)
		k.wake() // a new session keeps the guards meanwhile
		return &trouble{reasonTooLarge, k.tooLarge}
	case errors.Is(err, syncer.ErrStale):
		k.pause()
		return &trouble{reasonReading, err}
	case errors.Is(err, syncer.ErrReading):
		return &trouble{reasonReading, err}
	case err != nil:
		return &trouble{reasonUnreachable, err}
	}
	if t.Status.Hold = hold; hold != nil {
		return &trouble{reasonOnHold, fmt.Errorf(`%s; %d objects differ and nothing is deleted; run "narthex tenant resume %s"`,
			hold.Cause, hold.Count, t.Name)}
	}
	return nil
}
