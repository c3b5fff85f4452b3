// Package operate holds what an operator does to an install from outside. It
// talks only to the API server, so all of it works while Narthex is down.
package operate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/compiled"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/admission/store"
	"github.com/narthex-dev/narthex/internal/operator/health"
	"github.com/narthex-dev/narthex/internal/policy"
)

// ErrNeverRegistered means that the API server sends Narthex nothing yet.
var ErrNeverRegistered = errors.New("the validating webhook configuration is blank, and only a running replica can fill it")

var errPoliciesLost = errors.New("the PodPolicies were deleted with their CRD. " +
	"Their pods are still judged by them, or refused, until you apply the policies again")

// leaderPatience allows for a replica that answers, and is yet to become the leader.
const leaderPatience = time.Minute

// patience outlasts a leader that is writing the same objects.
var patience = wait.Backoff{Steps: 10, Duration: 20 * time.Millisecond, Factor: 1.5, Jitter: 0.5}

// Repair writes the webhook configurations and the compiled policies as the leader would, and
// reports whether that changed them. A step that catalog lacks is left to the webhook.
func Repair(ctx context.Context, c client.Client, catalog *policy.Catalog) (changed bool, err error) {
	// A running leader would undo the repair, and pods would go unjudged meanwhile.
	if current, err := registration.Read(ctx, c); err == nil && current.PoliciesLost() && checkAnswer(ctx, c).State != health.Failed {
		return false, errPoliciesLost
	}
	if changed, err = recompile(ctx, c, catalog); err != nil {
		return changed, err
	}
	err = retry.RetryOnConflict(patience, func() error {
		current, desired, err := compare(ctx, c)
		if err != nil {
			return err
		}
		changed = changed || !current.Equal(desired)
		return current.Update(ctx, c, desired)
	})
	return changed, err
}

func compare(ctx context.Context, c client.Reader) (current, desired registration.Configurations, err error) {
	if current, err = registration.Read(ctx, c); err != nil {
		return current, desired, err
	}
	endpoint, registered := current.Endpoint()
	if !registered {
		return current, desired, ErrNeverRegistered
	}
	policies, err := listPolicies(ctx, c)
	if err != nil {
		return current, desired, err
	}
	plan, err := current.Plan(ctx, c, endpoint, policies, time.Now())
	if err == nil {
		plan.Compiled, _, err = compiled.InForce(ctx, c, plan)
	}
	return current, current.Desired(plan), err
}

// recompile acts only if the compiled policies are out of date and no leader sees to it. Two at
// once could take each other's steps for their own.
func recompile(ctx context.Context, c client.Client, catalog *policy.Catalog) (acted bool, err error) {
	reconciler := &compiled.Reconciler{Client: c, Live: c, Clock: clock.RealClock{}, Enabled: true, Settle: compiled.DefaultSettle}
	for deadline := time.Now().Add(leaderPatience); ; {
		endpoint, entries, stale, err := readCompiled(ctx, c, catalog)
		if err != nil || !stale && !acted {
			return acted, err
		}
		pause := 10 * patience.Duration
		acted = acted || time.Now().After(deadline) || checkAnswer(ctx, c).State == health.Failed
		if acted {
			progress, err := reconciler.Reconcile(ctx, endpoint, entries)
			if !apierrors.IsConflict(err) && (err != nil || progress.Wait == 0) {
				return true, err
			}
			pause = progress.Wait
		}
		select {
		case <-ctx.Done():
			return acted, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// readCompiled returns what a move needs, and whether one is due.
func readCompiled(
	ctx context.Context, c client.Reader, catalog *policy.Catalog,
) (endpoint registration.Endpoint, entries []store.Entry, stale bool, err error) {
	current, err := registration.Read(ctx, c)
	endpoint, registered := current.Endpoint()
	if err != nil || !registered {
		return endpoint, nil, false, cmp.Or(err, ErrNeverRegistered)
	}
	if entries, err = loadPolicies(ctx, c, catalog); err != nil {
		return endpoint, nil, false, err
	}
	plan, err := current.Plan(ctx, c, endpoint, store.Records(entries), time.Now())
	if err == nil {
		_, stale, err = compiled.InForce(ctx, c, plan)
	}
	return endpoint, entries, stale, err
}

func loadPolicies(ctx context.Context, c client.Reader, catalog *policy.Catalog) ([]store.Entry, error) {
	records, err := listPolicies(ctx, c)
	loaded := store.New(catalog, clock.RealClock{})
	for _, record := range records {
		err = cmp.Or(err, loaded.Put(record.Object))
	}
	return loaded.Entries(), err
}

func listPolicies(ctx context.Context, c client.Reader) ([]store.Record, error) {
	list := store.NewList()
	if err := c.List(ctx, list); err != nil {
		return nil, fmt.Errorf("listing PodPolicies: %w", err)
	}
	records := make([]store.Record, len(list.Items))
	for i := range list.Items {
		var err error
		if records[i], err = store.Read(&list.Items[i]); err != nil {
			return nil, err
		}
	}
	return records, nil
}
