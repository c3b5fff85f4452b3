// Package compiled keeps the API server's own admission policies in step with the chain.
//
// The webhook can judge any pod, so every move goes through it. First it is registered for
// all the policies. Then the compiled ones change. Only when every API server has loaded
// them is the webhook relieved. In between a pod may be refused, but none goes unjudged.
package compiled

import (
	"cmp"
	"context"
	"fmt"
	"time"

	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

// Mover takes one step at a time, and is not safe for concurrent use. A new one can take over at any step.
type Mover struct {
	// Client may read from a cache, and Live must not.
	Client  client.Client
	Live    client.Reader
	Enabled bool
	// Settle is how long every API server needs to load a changed admission policy.
	Settle time.Duration

	kinds   kinds
	entries registration.Memory
	// registered is when the webhook configurations last changed, and changed when the compiled objects did.
	registered, changed time.Time
}

// Progress is how far a move has come.
type Progress struct {
	// Wait is the time until the next step, or zero when the move is complete.
	Wait       time.Duration
	Placements map[string]compile.Placement
}

// Step registers the webhook for what it must judge now, and takes the next step that is due.
func (m *Mover) Step(ctx context.Context, endpoint registration.Endpoint, entries []store.Entry, now time.Time) (Progress, error) {
	current, err := registration.Read(ctx, m.Live)
	if err != nil {
		return Progress{}, err
	}
	known := m.entries.Fill(current)
	plan, err := known.Plan(ctx, m.Client, endpoint, store.Records(entries), now)
	if err != nil {
		return Progress{}, err
	}
	register := func(compiled []compile.Placement) error {
		plan.Compiled = compiled
		desired := known.Desired(plan)
		if !current.Equal(desired) || m.registered.IsZero() {
			defer func() { m.registered = time.Now() }()
		}
		return current.Update(ctx, m.Client, desired)
	}
	have, want, err := m.survey(ctx, current, plan, entries)
	if err != nil {
		return Progress{}, cmp.Or(register(nil), fmt.Errorf("reading the compiled policies: %w", err))
	}
	progress := Progress{Placements: want.placements}
	if have.equal(want.objects) {
		if _, settled := have.relief(); !settled && len(have) > 0 && m.changed.IsZero() {
			m.changed = now // an earlier leader may have written them a moment ago
		}
		if progress.Wait = max(m.changed.Add(m.Settle).Sub(now), 0); progress.Wait > 0 {
			return progress, register(nil)
		}
		if err := have.noteRelief(ctx, m.Client, reliefOf(plan, want.inServer)); err != nil {
			return progress, err
		}
		return progress, register(want.inServer)
	}
	if err := register(nil); err != nil {
		return progress, err
	}
	// Webhooks load as soon as the watch brings them, and the policies take longer in any case.
	if progress.Wait = time.Until(m.registered.Add(m.Settle / 6)); progress.Wait > 0 && len(have) > 0 {
		return progress, nil
	}
	err = have.replace(ctx, m.Client, want.objects)
	m.changed, progress.Wait = time.Now(), m.Settle
	return progress, err
}

// goal is what the cluster should have.
type goal struct {
	objects    objects
	inServer   []compile.Placement
	placements map[string]compile.Placement
}

func allInWebhook(entries []store.Entry, reason string) goal {
	g := goal{placements: map[string]compile.Placement{}}
	for _, entry := range entries {
		g.placements[entry.Loaded.Name] = compile.Placement{Reason: reason}
	}
	return g
}

func (m *Mover) survey(
	ctx context.Context, owner registration.Configurations, plan registration.Plan, entries []store.Entry,
) (have objects, want goal, err error) {
	if err := m.kinds.discover(m.Client.RESTMapper()); err != nil {
		return nil, want, err
	}
	if have, err = m.kinds.read(ctx, m.Live); err != nil || !m.Enabled {
		return have, allInWebhook(entries, "compiling is switched off"), err
	}
	if want, err = m.compile(ctx, owner, plan, entries); err != nil || have.equal(want.objects) {
		return have, want, err
	}
	// An older server may lack a function, and a plugin's CEL may be wrong.
	err = want.objects.apply(ctx, m.Client, client.DryRunAll)
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsRequestEntityTooLargeError(err) {
		return have, allInWebhook(entries, fmt.Sprintf("the API server does not accept the compiled policies: %.1000s", err)), nil
	}
	return have, want, err
}

func (m *Mover) compile(
	ctx context.Context, owner registration.Configurations, plan registration.Plan, entries []store.Entry,
) (goal, error) {
	var classes nodev1.RuntimeClassList
	if err := m.Client.List(ctx, &classes); err != nil {
		return goal{}, err
	}
	defaultClass, err := DefaultPriorityClass(ctx, m.Client)
	if err != nil {
		return goal{}, err
	}
	target := compile.Target{MutatingVersion: m.kinds.mutatingVersion, DefaultPriorityClass: defaultClass, Now: plan.Now}
	for i := range classes.Items {
		target.RuntimeClasses = append(target.RuntimeClasses, &classes.Items[i])
	}
	split := compile.SplitChain(store.ChainOf(entries, plan.Now), target)
	g := goal{placements: map[string]compile.Placement{}}
	for _, placement := range split.Placements {
		g.placements[placement.Policy] = placement
		if placement.InServer {
			g.inServer = append(g.inServer, placement)
		}
	}
	plan.Compiled = g.inServer
	compiled, err := split.Objects(compile.WebhookPods{Scopes: plan.NewPods(), Classes: plan.Classes})
	if err == nil {
		g.objects, err = objectsOf(compiled, owner.Validating)
	}
	return g, err
}

// DefaultPriorityClass names the class that the API server gives a pod that names none. It is empty if there is no such class.
func DefaultPriorityClass(ctx context.Context, reader client.Reader) (string, error) {
	var classes schedulingv1.PriorityClassList
	if err := reader.List(ctx, &classes, client.UnsafeDisableDeepCopy); err != nil {
		return "", fmt.Errorf("listing PriorityClasses: %w", err)
	}
	return poddefault.DefaultPriorityClass(classes.Items), nil
}
