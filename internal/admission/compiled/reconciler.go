// Package compiled keeps the API server's own admission policies in step with the chain.
//
// The webhook can enforce any policy, so it covers every change. First it is registered for all the policies.
// Then the compiled objects are replaced. Once every API server has loaded those, their pods are handed over to
// the API server. In between a pod may be refused, but none is admitted unchecked.
package compiled

import (
	"context"
	"fmt"
	"time"

	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/policy/compile"
)

const (
	// DefaultSettle is three of the API server's refreshes.
	DefaultSettle = 3 * time.Second
	// Recheck is how soon a compiled object that somebody has changed or deleted is noticed.
	Recheck = 10 * time.Second
)

// Reconciler takes one step of a change at a time, and is not safe for concurrent use. A new one can take over at any step.
type Reconciler struct {
	// Client may read from a cache, and Live must not.
	Client  client.Client
	Live    client.Reader
	Clock   clock.PassiveClock
	Enabled bool
	// Settle is how long every API server needs to load a changed admission policy.
	Settle time.Duration

	kinds       kinds
	lastEntries registration.LastEntries
	// registeredAt is when the webhook configurations last changed, and replacedAt when the compiled objects did.
	registeredAt, replacedAt time.Time
}

// Progress is how far a change has come.
type Progress struct {
	// Wait is the time until the next step, or zero when the change is complete.
	Wait       time.Duration
	Placements map[string]compile.Placement
}

// Reconcile registers the webhook for the pods that need it now, and takes the next step that is due.
func (r *Reconciler) Reconcile(ctx context.Context, endpoint registration.Endpoint, entries []store.Entry) (Progress, error) {
	now := r.Clock.Now()
	current, err := registration.Read(ctx, r.Live)
	if err != nil {
		return Progress{}, err
	}
	known := r.lastEntries.Fill(current)
	plan, err := known.Plan(ctx, r.Client, endpoint, store.Records(entries), now)
	if err != nil {
		return Progress{}, err
	}
	register := func(inServer []compile.Placement) error {
		plan.Compiled = inServer
		desired := known.Desired(plan)
		if !current.Equal(desired) || r.registeredAt.IsZero() {
			defer func() { r.registeredAt = r.Clock.Now() }()
		}
		return current.Update(ctx, r.Client, desired)
	}
	have, want, diffErr := r.diff(ctx, current, plan, entries)
	if diffErr != nil {
		// The compiled objects may be stale, so the webhook takes all of the policies.
		if err := register(nil); err != nil {
			return Progress{}, err
		}
		return Progress{}, fmt.Errorf("reading the compiled policies: %w", diffErr)
	}
	progress := Progress{Placements: want.placements}
	if have.equal(want.objects) {
		if _, handedOver := have.handover(); !handedOver && len(have) > 0 && r.replacedAt.IsZero() {
			r.replacedAt = now // an earlier leader may have written them a moment ago
		}
		if progress.Wait = max(r.replacedAt.Add(r.Settle).Sub(now), 0); progress.Wait > 0 {
			return progress, register(nil)
		}
		if err := have.recordHandover(ctx, r.Client, newHandoverRecord(plan, want.inServer)); err != nil {
			return progress, err
		}
		return progress, register(want.inServer)
	}
	if err := register(nil); err != nil {
		return progress, err
	}
	// An API server loads a webhook configuration from its watch, far sooner than it loads a policy.
	if progress.Wait = r.Settle/6 - r.Clock.Since(r.registeredAt); progress.Wait > 0 && len(have) > 0 {
		return progress, nil
	}
	err = have.replace(ctx, r.Client, want.objects)
	r.replacedAt, progress.Wait = r.Clock.Now(), r.Settle
	return progress, err
}

// desiredState is what the cluster should have.
type desiredState struct {
	objects    objects
	inServer   []compile.Placement
	placements map[string]compile.Placement
}

func allInWebhook(entries []store.Entry, reason string) desiredState {
	want := desiredState{placements: map[string]compile.Placement{}}
	for _, entry := range entries {
		want.placements[entry.Loaded.Name] = compile.Placement{Reason: reason}
	}
	return want
}

func (r *Reconciler) diff(
	ctx context.Context, owner registration.Configurations, plan registration.Plan, entries []store.Entry,
) (have objects, want desiredState, err error) {
	if err := r.kinds.discover(r.Client.RESTMapper(), plan.Now); err != nil {
		return nil, want, err
	}
	if have, err = r.kinds.read(ctx, r.Live); err != nil || !r.Enabled {
		return have, allInWebhook(entries, "compiling is switched off"), err
	}
	if want, err = r.compile(ctx, owner, plan, entries); err != nil || have.equal(want.objects) {
		return have, want, err
	}
	// An older server may lack a function, and a plugin's CEL may be wrong.
	err = want.objects.apply(ctx, r.Client, client.DryRunAll)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsRequestEntityTooLargeError(err) {
		return have, allInWebhook(entries, fmt.Sprintf("the API server does not accept the compiled policies: %.1000s", err)), nil
	}
	return have, want, err
}

func (r *Reconciler) compile(
	ctx context.Context, owner registration.Configurations, plan registration.Plan, entries []store.Entry,
) (desiredState, error) {
	var classes nodev1.RuntimeClassList
	if err := r.Client.List(ctx, &classes); err != nil {
		return desiredState{}, err
	}
	defaultClass, err := DefaultPriorityClass(ctx, r.Client)
	if err != nil {
		return desiredState{}, err
	}
	target := compile.Target{MutatingVersion: r.kinds.mutatingVersion, DefaultPriorityClass: defaultClass, Now: plan.Now}
	for i := range classes.Items {
		target.RuntimeClasses = append(target.RuntimeClasses, &classes.Items[i])
	}
	split := compile.SplitChain(store.ChainOf(entries, plan.Now), target)
	want := desiredState{placements: map[string]compile.Placement{}}
	for _, placement := range split.Placements {
		want.placements[placement.Policy] = placement
		if placement.InServer {
			want.inServer = append(want.inServer, placement)
		}
	}
	plan.Compiled = want.inServer
	compiled, err := split.Objects(compile.WebhookPods{Scopes: plan.NewPods(), Classes: plan.Classes})
	if err != nil {
		return want, err
	}
	want.objects, err = objectsOf(compiled, owner.Validating)
	return want, err
}

// DefaultPriorityClass names the class that the API server gives a pod that names none. It is empty if there is no such class.
func DefaultPriorityClass(ctx context.Context, reader client.Reader) (string, error) {
	var classes schedulingv1.PriorityClassList
	if err := reader.List(ctx, &classes, client.UnsafeDisableDeepCopy); err != nil {
		return "", fmt.Errorf("listing PriorityClasses: %w", err)
	}
	return poddefault.DefaultPriorityClass(classes.Items), nil
}
