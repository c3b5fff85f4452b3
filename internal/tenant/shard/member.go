package shard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// LeaseLabel is on the Lease of each replica.
	LeaseLabel = "narthex.dev/tenant-shard"
	// podAnnotation has the UID of the pod that a Lease's holder runs in.
	podAnnotation = "narthex.dev/pod-uid"
)

// These are the timings of Kubernetes' own leader election. A replica stops renewDeadline after it sent its last successful
// renewal, and the others wait leaseDuration. The difference allows for requests in flight, and for clocks that run at different rates.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	renewInterval = 2 * time.Second
	// requestTimeout keeps one hung request from using up renewDeadline.
	requestTimeout = 4 * time.Second
	// RebalanceInterval is how often a replica looks at the others' Leases.
	RebalanceInterval = 2 * time.Second
)

var (
	errLeaseLost = errors.New("this replica's Lease was deleted, or released by another replica")
	errOverdue   = errors.New("this replica could not renew its Lease in time")
)

// Member is one replica.
type Member struct {
	// Client must not read from a cache.
	Client    client.Client
	Namespace string
	// Replica is unique to this process.
	Replica string
	// PodUID is optional. The kubelet restarts a container only after it has exited, so a replica
	// that finds another's Lease with its own PodUID need not wait for that Lease to expire.
	PodUID string
	Clock  clock.WithTickerAndDelayedExecution
	Log    *slog.Logger
}

// Term syncs a shard's tenants. When ctx ends it must stop all of its work, and only then return.
type Term func(ctx context.Context, shard *Shard) error

// Run holds a Lease until ctx ends, and runs term while the Lease is valid. If the API server is away for
// too long, or the Lease is lost, or term fails, it runs term again once it has a valid Lease.
func (m Member) Run(ctx context.Context, term Term) {
	for {
		l := &ownLease{Member: m, name: leaseName(m.Replica)}
		if err := l.hold(ctx, term); ctx.Err() == nil {
			m.Log.Error("this replica has given up its tenants, and will join again", "error", err)
		}
		if err := l.release(context.WithoutCancel(ctx)); err != nil {
			m.Log.Warn("could not release this replica's Lease, so its tenants will move when it expires", "lease", l.name, "error", err)
		}
		if !m.sleep(ctx, renewInterval) {
			return
		}
	}
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// leaseName returns a new name that is valid whatever the replica's host is called.
func leaseName(replica string) string {
	name := fmt.Sprintf("%.200s-%s", strings.ToLower(replica), rand.String(5))
	return strings.TrimPrefix(notInNames.ReplaceAllString(name, "-"), "-")
}

// sleep returns false if ctx has ended.
func (m Member) sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-m.Clock.After(d):
	}
	return ctx.Err() == nil
}

// ownLease is the Lease that this replica holds under one name.
type ownLease struct {
	Member
	name string
	// stored is nil until the Lease has been created.
	stored *coordinationv1.Lease
}

// hold runs terms until the Lease is lost or a term fails. A renewal that succeeds after an outage
// proves that nobody has released the Lease, so the replica gets the same tenants back.
func (l *ownLease) hold(ctx context.Context, term Term) error {
	for {
		validUntil, err := l.renew(ctx)
		if err == nil {
			if err = l.runTerm(ctx, validUntil, term); !errors.Is(err, errOverdue) {
				return err
			}
		}
		if errors.Is(err, errLeaseLost) || ctx.Err() != nil {
			return err
		}
		l.Log.Error("this replica syncs no tenant until it can write its Lease", "lease", l.name, "error", err)
		if !l.sleep(ctx, renewInterval) {
			return ctx.Err()
		}
	}
}

// runTerm renews the Lease while term runs, and returns why the term ended.
func (l *ownLease) runTerm(ctx context.Context, validUntil time.Time, term Term) error {
	shard := &Shard{name: l.name, clock: l.Clock, peers: newPeers(l.Member, l.name)}
	shard.plan.Store(&plan{})
	shard.validUntil.Store(&validUntil)
	defer shard.validUntil.Store(&time.Time{})

	ctx, end := context.WithCancelCause(ctx)
	deadline := l.Clock.AfterFunc(validUntil.Sub(l.Clock.Now()), func() { end(errOverdue) })
	defer deadline.Stop()
	var renewing sync.WaitGroup
	defer renewing.Wait()
	renewing.Go(func() {
		for l.sleep(ctx, renewInterval) {
			switch validUntil, err := l.renew(ctx); {
			case err == nil:
				shard.validUntil.Store(&validUntil)
				deadline.Reset(validUntil.Sub(l.Clock.Now()))
			case errors.Is(err, errLeaseLost):
				end(err)
			case ctx.Err() == nil:
				l.Log.Warn("could not renew this replica's Lease", "lease", l.name, "error", err)
			}
		}
	})
	end(term(ctx, shard))
	return context.Cause(ctx)
}

// renew creates or renews the Lease, and returns until when the replica may sync.
func (l *ownLease) renew(ctx context.Context) (validUntil time.Time, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	now := l.Clock.Now()
	err = l.write(ctx, now)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		// Somebody has changed the Lease, or an earlier write that seemed to fail has succeeded.
		if err = l.reload(ctx); err == nil {
			err = l.write(ctx, now)
		}
	}
	if apierrors.IsNotFound(err) && l.stored != nil {
		return time.Time{}, errLeaseLost
	}
	if err != nil {
		return time.Time{}, err
	}
	return now.Add(renewDeadline), nil
}

func (l *ownLease) write(ctx context.Context, now time.Time) (err error) {
	lease := l.newLease()
	if l.stored != nil {
		lease = l.stored.DeepCopy()
	}
	metav1.SetMetaDataLabel(&lease.ObjectMeta, LeaseLabel, "true")
	lease.Spec.HolderIdentity = new(l.Replica)
	lease.Spec.LeaseDurationSeconds = new(int32(leaseDuration / time.Second))
	lease.Spec.RenewTime = new(metav1.NewMicroTime(now))
	if l.stored == nil {
		err = l.Client.Create(ctx, lease)
	} else {
		err = l.Client.Update(ctx, lease)
	}
	if err == nil {
		l.stored = lease
	}
	return err
}

func (l *ownLease) reload(ctx context.Context) error {
	lease := &coordinationv1.Lease{}
	if err := l.Client.Get(ctx, client.ObjectKey{Namespace: l.Namespace, Name: l.name}, lease); err != nil {
		return err
	}
	if holder(lease) != l.Replica || l.stored != nil && lease.UID != l.stored.UID {
		return errLeaseLost
	}
	l.stored = lease
	return nil
}

// release tells the other replicas that this one has stopped. They wait for a Lease that is
// merely missing, so one that somebody has deleted is created again, without a holder.
func (l *ownLease) release(ctx context.Context) error {
	if l.stored == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := l.Client.Patch(ctx, l.newLease(), client.RawPatch(types.MergePatchType, []byte(`{"spec":{"holderIdentity":null}}`)))
	if apierrors.IsNotFound(err) {
		return l.Client.Create(ctx, l.newLease())
	}
	return err
}

func (l *ownLease) newLease() *coordinationv1.Lease {
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: l.Namespace, Name: l.name, Labels: map[string]string{LeaseLabel: "true"}},
	}
	if l.PodUID != "" {
		lease.Annotations = map[string]string{podAnnotation: l.PodUID}
	}
	return lease
}
