// Package drill plays the loss of every node on a throwaway real control plane.
// The API server, the controllers and the scheduler decide what comes back. The
// node and the webhooks' servers are stand-ins.
package drill

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lab/binaries"
	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/manifest"
)

// Options describe one drill.
type Options struct {
	Programs binaries.Paths
	// Objects are the input, and Cluster and Check the same for the lockout check.
	// Those that name no namespace go in Namespace.
	Objects   []*manifest.Object
	Namespace string
	Cluster   *lockout.Cluster
	Check     lockout.Options
	// Patience is how long nothing must change before the cluster counts as stuck.
	Patience time.Duration
	// Observe gets each event as it happens.
	Observe func(Event)
}

// Result is what a drill showed.
type Result struct {
	Verdict  lockout.Verdict `json:"verdict"`
	Timeline []Event         `json:"timeline"`
	// Down lists what did not come back.
	Down []lockout.Ref `json:"down,omitempty"`
	// Unplayed says what the drill could not cover.
	Unplayed []string `json:"unplayed,omitempty"`
}

type drill struct {
	Options
	lab      *lab.Cluster
	client   client.Client
	timeline *timeline
	standIns *standIns
	stage    *stage
}

// Run plays the drill and leaves nothing behind.
func Run(ctx context.Context, o Options) (*Result, error) {
	predicted, err := o.Cluster.Check(o.Check)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "narthex-drill-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	d := &drill{Options: o, timeline: newTimeline(o.Observe)}
	prerequisites := o.Cluster.Prerequisites(o.Check)
	if d.standIns, err = startStandIns(ctx, prerequisites, d.timeline); err != nil {
		return nil, err
	}
	defer d.standIns.stop()
	if d.lab, err = lab.Start(ctx, lab.Options{Dir: dir, Programs: o.Programs, DialServices: true}); err != nil {
		return nil, err
	}
	defer d.lab.Stop()
	if d.client, err = d.clientFor("drill", "system:masters"); err != nil {
		return nil, err
	}
	if d.stage, err = newStage(d.client, o, d.standIns); err != nil {
		return nil, err
	}
	result, err := d.play(ctx, dir, prerequisites)
	if err != nil {
		return nil, err
	}
	for _, f := range predicted.Findings {
		if f.Level == lockout.Unknown {
			result.Unplayed = append(result.Unplayed, f.Message)
		}
	}
	if result.Verdict == lockout.Recovers && len(result.Unplayed) > 0 {
		result.Verdict = lockout.Unknown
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

func (d *drill) play(ctx context.Context, dir string, prerequisites lockout.Prerequisites) (*Result, error) {
	if err := d.stage.applyWorkloads(ctx); err != nil {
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
	// What runs with no webhook in the way is what has to come back.
	expected, unplayed, err := d.rehearse(ctx)
	if err != nil {
		return nil, err
	}
	if err := d.loseEverything(ctx); err != nil {
		return nil, err
	}
	if err := d.stage.applyAdmission(ctx); err != nil {
		return nil, err
	}
	result := &Result{Verdict: lockout.Recovers, Unplayed: slices.Concat(d.stage.unplayed, unplayed)}

	d.timeline.start()
	d.standIns.setMode(hanging)
	if err := d.restartControlPlane(schedulerFlag); err != nil {
		return nil, err
	}
	r, err := d.startRecovery(ctx, 1, prerequisites.Needs)
	if err != nil {
		return nil, err
	}
	defer r.stop()
	if result.Down = r.await(ctx, expected); len(result.Down) > 0 && d.standIns.hasHung() {
		d.timeline.progress("Nothing more happens. From now on, calls to dead webhooks fail at once")
		d.standIns.setMode(failing)
		result.Verdict = lockout.AtRisk
		if still := r.await(ctx, expected); len(still) > 0 {
			result.Verdict, result.Down = lockout.Locks, still
		}
	} else if len(result.Down) > 0 {
		result.Verdict = lockout.Locks
	}
	result.Timeline = d.timeline.finish()
	return result, ctx.Err()
}

func (d *drill) rehearse(ctx context.Context) (up []lockout.Ref, unplayed []string, err error) {
	r, err := d.startRecovery(ctx, 0, nil)
	if err != nil {
		return nil, nil, err
	}
	defer r.stop()
	down := r.await(ctx, d.stage.expected)
	for _, ref := range down {
		unplayed = append(unplayed, fmt.Sprintf("%s does not start on the drill's node even with no webhook in the way.", ref))
	}
	up = slices.DeleteFunc(slices.Clone(d.stage.expected), func(ref lockout.Ref) bool { return slices.Contains(down, ref) })
	return append([]lockout.Ref{controllerManager, scheduler, newNode}, up...), unplayed, ctx.Err()
}
