// Package admission runs the pod policy in a cluster: the webhooks on every
// replica, and on the leader their certificate, their registration and the
// policies' status.
package admission

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	"golang.org/x/sync/errgroup"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/compiled"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/admission/webhook"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/policy"
)

// Part adds the controllers of the other parts of Narthex to a replica. policies
// returns those in force, or an error until they have been read.
type Part func(mgr manager.Manager, policies func() (*policy.Chain, error)) error

// Serve runs one replica until ctx ends and its requests have drained.
func Serve(ctx context.Context, config *rest.Config, catalog *policy.Catalog, o Options, log *slog.Logger, others Part) error {
	mgr, err := newManager(config, o)
	if err != nil {
		return fmt.Errorf("connecting to the cluster: %w", err)
	}
	state, err := watch(ctx, mgr, catalog, o, log)
	if err != nil {
		return err
	}
	tlsConfig, err := o.tlsConfig(&state.certificate)
	if err != nil {
		return err
	}
	reviews := &webhook.Handler{
		Chain: state.chain, Catalog: catalog, Syncer: o.User(), Metrics: webhook.NewMetrics(metrics.Registry), Log: log,
		Controllers: newPodControllers(mgr.GetAPIReader(), mgr.GetEventRecorder("narthex")),
		Cluster:     &cluster{cached: mgr.GetCache(), live: mgr.GetAPIReader(), namespaces: &state.namespaces, endpoint: o.endpoint()},
	}
	server := &webhook.Server{TLS: tlsConfig, DrainDelay: o.DrainDelay, Log: log, Handler: state.callers.Wrap(reviews.Routes())}
	if err := errors.Join(
		metrics.Registry.Register(state),
		mgr.Add(crds.NewMonitor(mgr.GetAPIReader(), metrics.Registry, log)),
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("webhook", state.readiness(server.Draining)),
		addControllers(mgr, state, o),
		others(mgr, state.policiesOnly),
	); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.WebhookAddress)
	if err != nil {
		return err
	}

	// The caches outlive the signal: a draining replica still needs current policies.
	managerCtx, stopManager := context.WithCancel(context.WithoutCancel(ctx))
	group, serverCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return mgr.Start(managerCtx) })
	group.Go(func() error {
		defer stopManager()
		return server.Serve(serverCtx, listener)
	})
	return group.Wait()
}

func addControllers(mgr manager.Manager, state *state, o Options) error {
	// Each controller looks after one thing, whichever object changed.
	enqueue := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request {
		return []reconcile.Request{{}}
	})
	named := func(name string) *builder.Builder {
		return builder.ControllerManagedBy(mgr).Named(name).
			WithOptions(controller.Options{
				RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](soon, 10*time.Second),
			}).
			Watches(&corev1.Secret{}, enqueue).
			Watches(&admissionv1.MutatingWebhookConfiguration{}, enqueue).
			Watches(&admissionv1.ValidatingWebhookConfiguration{}, enqueue)
	}
	registering := named("registration").WatchesRawSource(source.Channel(state.policiesChanged, enqueue)).
		Watches(&nodev1.RuntimeClass{}, enqueue).
		Watches(&schedulingv1.PriorityClass{}, enqueue).
		Watches(&admissionv1.ValidatingAdmissionPolicy{}, enqueue).
		Watches(&admissionv1.ValidatingAdmissionPolicyBinding{}, enqueue)
	if o.URL == "" {
		registering = registering.Watches(&appsv1.Deployment{}, enqueue).
			Watches(&corev1.ServiceAccount{}, enqueue).
			Watches(&corev1.LimitRange{}, enqueue)
	}
	var tokens *registration.TokenRotator
	if o.WebhookToken {
		tokens = &registration.TokenRotator{}
	}
	return errors.Join(
		named("certificate").Complete(&certs.Rotator{
			Client: mgr.GetClient(), Namespace: o.SecretNamespace, Settings: o.certificates(), Holder: &state.certificate,
			Trusted: func(ctx context.Context) ([]byte, error) {
				current, err := registration.Read(ctx, mgr.GetClient())
				return current.Trusted(), client.IgnoreNotFound(err)
			},
		}),
		registering.Complete(&registrar{
			client: mgr.GetClient(), events: mgr.GetEventRecorder("narthex"), policies: state.policies, synced: state.synced,
			live: mgr.GetAPIReader(), lost: state.retainer.lost.Load, failing: &state.registrationFailing, tokens: tokens,
			mover:    &compiled.Mover{Client: mgr.GetClient(), Live: mgr.GetAPIReader(), Enabled: o.Compile, Settle: o.CompileSettle},
			endpoint: o.endpoint(), secret: client.ObjectKey{Namespace: o.SecretNamespace, Name: certs.SecretName},
		}))
}
