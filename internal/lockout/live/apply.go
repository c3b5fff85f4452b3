package live

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout"
)

const (
	retryInterval = time.Second
	// settling is how long an API server may take to use a changed webhook configuration.
	settling = 30 * time.Second
)

// Doctor makes changes in a cluster, and says what it does on Out.
type Doctor struct {
	Client client.Client
	Out    io.Writer
	// Patience bounds the wait for the workloads to come back. Zero is no wait.
	Patience time.Duration
}

// Apply changes the configurations first: no webhook can block that.
func (d Doctor) Apply(ctx context.Context, p *lockout.Prescription) (err error) {
	changes, passes := p.Where(lockout.Subject.Stored), lockout.Changes{Conditions: p.Passes}
	defer func() { err = errors.Join(err, change(context.WithoutCancel(ctx), d.Client, passes.Reversed())) }()
	if err := change(ctx, d.Client, lockout.Changes{Conditions: slices.Concat(changes.Conditions, p.Passes)}); err != nil {
		return err
	}
	if err := d.changeTemplates(ctx, changes); err != nil {
		return err
	}
	for _, subject := range changes.Subjects() {
		fmt.Fprintf(d.Out, "Changed %s.\n", subject)
	}
	var awaited, revised []lockout.Subject
	if len(p.Passes) > 0 {
		revised = lockout.Changes{Templates: changes.Templates}.Subjects()
	}
	if d.Patience > 0 {
		awaited = slices.DeleteFunc(slices.Concat(p.After.StartOrder...), func(s lockout.Subject) bool {
			return s.Namespace == "" || !s.Stored()
		})
	}
	deadline, cancel := context.WithTimeout(ctx, max(d.Patience, settling))
	defer cancel()
	if err := d.await(deadline, revised, "has a pod of its new template", func(p progress) bool { return p.updated }); err != nil {
		return err
	}
	if d.Patience < settling {
		deadline, cancel = context.WithTimeout(ctx, d.Patience)
		defer cancel()
	}
	return d.await(deadline, awaited, "has a ready pod", func(p progress) bool { return p.ready || p.idle })
}

// Undo restores the templates first, so that a failure leaves the seals that they need.
func (d Doctor) Undo(ctx context.Context, reversed lockout.Changes) error {
	if err := change(ctx, d.Client, lockout.Changes{Templates: reversed.Templates}); err != nil {
		return err
	}
	return change(ctx, d.Client, lockout.Changes{Conditions: reversed.Conditions})
}

func (d Doctor) changeTemplates(ctx context.Context, changes lockout.Changes) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, retryInterval/4, settling, true, func(context.Context) (bool, error) {
		err = change(ctx, d.Client, lockout.Changes{Templates: changes.Templates})
		return !apierrors.IsInternalError(err) && !apierrors.IsTimeout(err), nil
	})
	return err
}

func (d Doctor) await(ctx context.Context, subjects []lockout.Subject, goal string, met func(progress) bool) error {
	waited := map[lockout.Subject]bool{}
	if len(subjects) == 0 || wait.PollUntilContextCancel(ctx, retryInterval, true, func(ctx context.Context) (bool, error) {
		subjects = slices.DeleteFunc(subjects, func(s lockout.Subject) bool {
			p, err := progressOf(ctx, d.Client, s.Ref)
			done := err == nil && met(p)
			switch {
			case done && waited[s]:
				fmt.Fprintf(d.Out, "%s %s.\n", s, goal)
			case !done && !waited[s]:
				fmt.Fprintf(d.Out, "Waiting for %s.\n", s)
			}
			waited[s] = true
			if !done {
				Nudge(ctx, d.Client, s.Ref)
			}
			return done
		})
		return len(subjects) == 0, nil
	}) == nil {
		return nil
	}
	return fmt.Errorf("the changes are made, but the time ran out before %s %s; see its events", subjects[0], goal)
}
