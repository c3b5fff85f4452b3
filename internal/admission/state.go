package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/admission/webhook"
	"github.com/narthex-dev/narthex/internal/policy"
)

// state is what every replica keeps current, leader or not.
type state struct {
	policies    *store.Store
	pools       poolSteps
	namespaces  namespaceIndex
	certificate certs.Holder
	callers     *webhook.Authenticator
	// policiesChanged fires after the store has changed, never before.
	policiesChanged chan event.GenericEvent

	watches  []toolscache.ResourceEventHandlerRegistration
	retainer *retainer
	cached   client.Reader
	// registrationFailing is set only on the leader.
	registrationFailing atomic.Bool
}

func watch(ctx context.Context, mgr manager.Manager, catalog *policy.Catalog, o Options, log *slog.Logger) (*state, error) {
	s, informers := &state{policies: store.New(catalog), policiesChanged: make(chan event.GenericEvent, 1)}, mgr.GetCache()
	s.cached = informers
	s.pools.build, s.pools.byName = o.PoolSteps, map[string]v1alpha1.VMPool{}
	s.callers = webhook.NewAuthenticator(func(ctx context.Context) (registration.Configurations, error) {
		return registration.Read(ctx, mgr.GetAPIReader())
	}, o.CertificateOverlap, metrics.Registry)
	notify := func() { signal(s.policiesChanged, event.GenericEvent{Object: store.NewObject()}) }
	s.retainer = &retainer{
		policies: s.policies, live: mgr.GetAPIReader(), log: log, watched: s.watched, changed: notify,
		wake: make(chan struct{}, 1), deleted: sets.New[string](),
	}
	return s, errors.Join(
		mgr.Add(s.retainer),
		follow(ctx, s, informers, store.NewObject(), s.retainer.put, s.retainer.remove),
		follow(ctx, s, informers, &v1alpha1.VMPool{}, func(pool *v1alpha1.VMPool) {
			if s.pools.set(pool.Name, pool) {
				notify()
			}
		}, func(name string) {
			s.pools.set(name, nil)
			notify()
		}),
		follow(ctx, s, informers, &corev1.Secret{}, s.certificate.Observe, nil),
		follow(ctx, s, informers, namespaceMetadata(), s.namespaces.put, s.namespaces.remove),
		follow(ctx, s, informers, &v1alpha1.Tenant{}, nil, nil),
		follow(ctx, s, informers, &nodev1.RuntimeClass{}, nil, nil),
		follow(ctx, s, informers, &schedulingv1.PriorityClass{}, nil, nil),
		// Only the leader needs these two. They start early so that a replica can still take over
		// during a rollback, which may withdraw the right to list them.
		follow(ctx, s, informers, &admissionv1.ValidatingAdmissionPolicy{}, nil, nil),
		follow(ctx, s, informers, &admissionv1.ValidatingAdmissionPolicyBinding{}, nil, nil),
		follow(ctx, s, informers, &admissionv1.MutatingWebhookConfiguration{}, s.callers.ObserveMutating, nil),
		follow(ctx, s, informers, &admissionv1.ValidatingWebhookConfiguration{}, s.callers.ObserveValidating, nil))
}

// follow caches one kind and counts it toward readiness. put and remove may be nil.
func follow[T client.Object](
	ctx context.Context, s *state, informers cache.Informers, kind T, put func(T), remove func(name string),
) error {
	informer, err := informers.GetInformer(ctx, kind)
	if err != nil {
		return fmt.Errorf("watching the cluster: %w", err)
	}
	changed := func(object any) {
		if typed, ok := object.(T); ok && put != nil {
			put(typed)
		}
	}
	handle, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    changed,
		UpdateFunc: func(_, object any) { changed(object) },
		DeleteFunc: func(object any) {
			if name, err := toolscache.DeletionHandlingObjectToName(object); err == nil && remove != nil {
				remove(name.Name)
			}
		},
	})
	s.watches = append(s.watches, handle)
	return err
}

// watched reports whether every object that existed at the start has been handled.
func (s *state) watched() bool {
	return !slices.ContainsFunc(s.watches, func(w toolscache.ResourceEventHandlerRegistration) bool { return !w.HasSynced() })
}

// synced reports whether the store holds every policy that is in force.
func (s *state) synced() bool { return s.retainer.started.Load() }

// registered reports whether the API server sends Narthex the pods that it should, as far as this replica can tell.
func (s *state) registered(ctx context.Context) bool {
	current, err := registration.Read(ctx, s.cached)
	return err == nil && !current.Blank() && !s.registrationFailing.Load()
}

func (s *state) chain() (*policy.Chain, error) {
	policies, err := s.policiesOnly()
	if err != nil {
		return nil, err
	}
	return s.pools.close(policies), nil
}

func (s *state) policiesOnly() (*policy.Chain, error) {
	if !s.synced() {
		return nil, errors.New("the policies have not been read yet")
	}
	return s.policies.Chain(), nil
}

// readiness passes once the replica has the policies and the API server trusts
// its certificate. After that only draining fails it: a fault that all replicas
// share must not take them all out of the Service.
func (s *state) readiness(draining func() bool) healthz.Checker {
	var trusted atomic.Bool
	return func(r *http.Request) error {
		if draining() {
			return errors.New("shutting down")
		}
		if _, err := s.chain(); err != nil || trusted.Load() {
			return err
		}
		current, err := registration.Read(r.Context(), s.cached)
		if err != nil {
			return err
		}
		if keyring, ok := s.certificate.Keyring(); !ok || !bytes.Contains(current.Trusted(), keyring.Current.Cert) {
			return errors.New("the serving certificate is not registered yet")
		}
		trusted.Store(true)
		return nil
	}
}
