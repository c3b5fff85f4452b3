package operator

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/tools/leaderelection"
)

// These are the values that Kubernetes' own controllers use.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Lead campaigns for the role's Lease until ctx ends, and calls term each time this replica wins it.
// term must stop all of its work and return when its context ends. Neither a lost Lease nor an error
// from term ends the process: the replica gives up the Lease and campaigns again.
func (e Env) Lead(ctx context.Context, term func(context.Context) error) error {
	lock, err := newLeaseLock(e)
	if err != nil {
		return err
	}
	for {
		if err := e.leadOnce(ctx, lock, term); err != nil && ctx.Err() == nil {
			e.Log.Error("the leader's controllers have stopped, and will start again", "error", err)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-e.Clock.After(retryPeriod):
		}
	}
}

func (e Env) leadOnce(ctx context.Context, lock *leaseLock, term func(context.Context) error) error {
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: e.NameOf(e.Role), Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(leading context.Context) { elected <- leading },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}

	// The Lease is renewed until term has returned, and only then released.
	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	var election sync.WaitGroup
	election.Go(func() { elector.Run(renewing) })
	defer func() {
		stopRenewing()
		election.Wait()
		if elector.IsLeader() {
			lock.release(context.WithoutCancel(ctx))
		}
	}()

	select {
	case <-ctx.Done():
		return nil
	case leading := <-elected:
		termCtx, endTerm := context.WithCancel(ctx)
		defer endTerm()
		defer context.AfterFunc(leading, endTerm)()
		return term(termCtx)
	}
}
