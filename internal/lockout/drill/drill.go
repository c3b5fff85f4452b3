// Package drill rehearses the loss of every node on a throwaway real control plane.
// The API server, the controllers and the scheduler decide what comes back. The
// node and the webhooks' servers are fakes.
package drill

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/binaries"
	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
	"github.com/narthex-dev/narthex/internal/manifest"
)

// Options describe one drill.
type Options struct {
	Programs binaries.Paths
	// Objects are the input. Those that name no namespace go in Namespace.
	Objects   []*manifest.Object
	Namespace string
	// Cluster is the model of the same objects.
	Cluster     *model.Cluster
	Assumptions []model.Assumption
	Clock       clock.Clock
	// StallTimeout is how long nothing must change before the cluster counts as stuck.
	StallTimeout time.Duration
	// Observe is called with each event as it happens.
	Observe func(Event)
}

// Result is what a drill showed.
type Result struct {
	Verdict  simulate.Verdict `json:"verdict"`
	Timeline []Event          `json:"timeline"`
	// Down lists what did not come back.
	Down []model.Ref `json:"down,omitempty"`
	// NotCovered says what the drill could not cover.
	NotCovered []string `json:"unplayed,omitempty"`
}

type drill struct {
	Options
	lab      *lab.Cluster
	client   client.Client
	timeline *timeline
	backends *fakeBackends
	fixture  *fixture
}

// Run runs the drill, and removes its control plane and files before it returns.
func Run(ctx context.Context, o Options) (*Result, error) {
	simulator := simulate.New(simulate.Options{Assumptions: o.Assumptions, Now: o.Clock.Now()})
	predicted, err := simulator.Check(o.Cluster)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "narthex-drill-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	d := &drill{Options: o, timeline: newTimeline(o.Clock, o.Observe)}
	prerequisites := simulator.Graph(o.Cluster).Prerequisites()
	if d.backends, err = startFakeBackends(ctx, o.Cluster, prerequisites, d.timeline); err != nil {
		return nil, err
	}
	defer d.backends.stop()
	if d.lab, err = lab.Start(ctx, lab.Options{Dir: dir, Programs: o.Programs, DialServices: true}); err != nil {
		return nil, err
	}
	defer d.lab.Stop()
	if d.client, err = d.clientFor("drill", "system:masters"); err != nil {
		return nil, err
	}
	if d.fixture, err = newFixture(d.client, o, d.backends); err != nil {
		return nil, err
	}
	result, err := d.run(ctx, dir, prerequisites)
	if err != nil {
		return nil, err
	}
	for _, f := range predicted.Findings {
		if f.Level == simulate.Unknown {
			result.NotCovered = append(result.NotCovered, f.Message)
		}
	}
	if result.Verdict == simulate.Recovers && len(result.NotCovered) > 0 {
		result.Verdict = simulate.Unknown
	}
	return result, nil
}

func (d *drill) clientFor(user string, groups ...string) (client.Client, error) {
	config, err := d.lab.ConfigFor(user, groups...)
	if err != nil {
		return nil, err
	}
	return client.New(config, client.Options{})
}

func (d *drill) run(ctx context.Context, dir string, prerequisites simulate.Prerequisites) (*Result, error) {
	if err := d.fixture.applyWorkloads(ctx); err != nil {
		return nil, err
	}
	schedulerFlag, err := d.schedulerConfig(dir)
	if err != nil {
		return nil, err
	}
	d.lab.Scheduler.Kill()
	if err := d.lab.StartScheduler(schedulerFlag); err != nil {
		return nil, err
	}
	expected, notCovered, err := d.baseline(ctx)
	if err != nil {
		return nil, err
	}
	if err := d.loseEveryNode(ctx); err != nil {
		return nil, err
	}
	if err := d.fixture.applyAdmission(ctx); err != nil {
		return nil, err
	}
	result := &Result{Verdict: simulate.Recovers, NotCovered: slices.Concat(d.fixture.notCovered, notCovered)}

	d.timeline.start()
	d.backends.setMode(hanging)
	if err := d.restartControlPlane(schedulerFlag); err != nil {
		return nil, err
	}
	r, err := d.startRecovery(ctx, 1, prerequisites.Needs)
	if err != nil {
		return nil, err
	}
	defer r.stop()
	if result.Down = r.await(ctx, expected); len(result.Down) > 0 && d.backends.hasHung() {
		d.timeline.progress("The recovery has stalled. From now on, calls to dead webhooks fail at once")
		d.backends.setMode(failing)
		result.Verdict = simulate.AtRisk
		if still := r.await(ctx, expected); len(still) > 0 {
			result.Verdict, result.Down = simulate.Locks, still
		}
	} else if len(result.Down) > 0 {
		result.Verdict = simulate.Locks
	}
	result.Timeline = d.timeline.finish()
	return result, ctx.Err()
}

// baseline starts everything before any webhook is registered. Only what comes up then is expected to come back.
func (d *drill) baseline(ctx context.Context) (up []model.Ref, notCovered []string, err error) {
	r, err := d.startRecovery(ctx, 0, nil)
	if err != nil {
		return nil, nil, err
	}
	defer r.stop()
	down := r.await(ctx, d.fixture.expected)
	for _, ref := range down {
		notCovered = append(notCovered, fmt.Sprintf("%s does not start on the drill's node even without any webhook.", ref))
	}
	up = slices.DeleteFunc(slices.Clone(d.fixture.expected), func(ref model.Ref) bool { return slices.Contains(down, ref) })
	return append([]model.Ref{controllerManager, scheduler, newNode}, up...), notCovered, ctx.Err()
}
