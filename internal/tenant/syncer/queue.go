package syncer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	// workers bounds the objects of one tenant that are synced at once.
	workers = 4
	// stepTimeout bounds one object's turn, so that a stalled API server frees its workers.
	stepTimeout = 30 * time.Second
	// urgent goes before the rest: deletions, repairs and token renewals.
	urgent = 1
)

const (
	namespaceKind  translate.Kind = "Namespace"
	podKind        translate.Kind = "Pod"
	serviceKind    translate.Kind = "Service"
	sliceKind      translate.Kind = "EndpointSlice"
	nodeKind       translate.Kind = "Node"
	classKind      translate.Kind = "StorageClass"
	addressKind    translate.Kind = "IPAddress"
	guardsKind     translate.Kind = "Guards"
	checkpointKind translate.Kind = "Checkpoint"
)

// key names an object as the tenant does. One key serves both directions, so they cannot race.
type key struct {
	kind            translate.Kind
	namespace, name string
}

func (k key) String() string { return string(k.kind) + "/" + k.namespace + "/" + k.name }

func (k key) inTenant() client.ObjectKey {
	return client.ObjectKey{Namespace: k.namespace, Name: k.name}
}

func (s *Session) onHost(k key) client.ObjectKey {
	if k.kind == namespaceKind {
		return client.ObjectKey{Name: s.tenant.HostNamespace(k.name)}
	}
	return client.ObjectKey{Namespace: s.tenant.HostNamespace(k.namespace), Name: translate.HostName(k.kind, k.name)}
}

type queue = priorityqueue.PriorityQueue[key]

// newQueue has no metrics if it has no name.
func newQueue(name string) queue {
	return priorityqueue.New(name, func(o *priorityqueue.Opts[key]) {
		o.RateLimiter = workqueue.NewTypedItemExponentialFailureRateLimiter[key](20*time.Millisecond, 15*time.Second)
	})
}

func (s *Session) enqueue(k key) { s.queue.Add(k) }

func (s *Session) hurry(k key, after time.Duration) {
	s.queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(urgent), After: after}, k)
}

func (s *Session) work(ctx context.Context, worker int) {
	var lastStep time.Duration
	for ctx.Err() == nil {
		s.host.turns.giveWay(ctx, worker, lastStep, s.queue.Len)
		k, stopped := s.queue.Get()
		if stopped {
			return
		}
		began := time.Now()
		s.host.turns.begin(s.queue.Len())
		if err := s.process(ctx, s.queue, k, s.sync); err != nil {
			s.tell(k, err)
		}
		lastStep = time.Since(began)
	}
}

func (s *Session) workOnHost(ctx context.Context) {
	for {
		k, stopped := s.hostQueue.Get()
		if stopped {
			return
		}
		_ = s.process(ctx, s.hostQueue, k, s.syncOnHost) // the tenant is told nothing of these
	}
}

// process syncs one key, and retries it after a failure. It returns an error only the first time that it occurs.
func (s *Session) process(ctx context.Context, q queue, k key, sync func(context.Context, key) error) error {
	defer q.Done(k)
	err := callSafely(ctx, k, sync)
	if ctx.Err() != nil {
		return nil
	}
	s.noteMissing(k, err)
	if err == nil {
		q.Forget(k)
		s.told.delete(k)
		return nil
	}
	// A quota or a missing policy can clear with no change to the object.
	q.AddRateLimited(k)
	transient := apierrors.IsConflict(err) || errors.Is(err, errBehind) && safeText(err) == ""
	if transient || s.told.swap(k, err.Error()) == err.Error() {
		return nil
	}
	s.host.Log.Info("could not sync an object",
		"tenant", s.tenant.Name, "kind", k.kind, "namespace", k.namespace, "name", k.name, "error", err)
	return err
}

// callSafely survives a stall and a panic. A tenant's API server can send anything, and this process serves them all.
func callSafely(ctx context.Context, k key, sync func(context.Context, key) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
	}()
	return sync(ctx, k)
}

func (s *Session) sync(ctx context.Context, k key) error {
	switch k.kind {
	case podKind:
		return s.syncPod(ctx, k)
	case translate.ConfigMap, translate.Secret:
		return s.syncData(ctx, k)
	case translate.Claim:
		return s.syncClaim(ctx, k)
	case serviceKind:
		return s.syncService(ctx, k)
	case sliceKind:
		return s.syncSlice(ctx, k)
	case nodeKind:
		return s.syncNode(ctx, k.name)
	case classKind:
		return s.syncClass(ctx, k.name)
	case checkpointKind:
		return s.advanceCheckpoint(ctx)
	default:
		return s.syncNamespace(ctx, k)
	}
}

func (s *Session) syncOnHost(ctx context.Context, k key) error {
	if k.kind == addressKind {
		return s.syncAddress(ctx, k.name)
	}
	return s.syncGuards(ctx, k.name)
}

// missingError is a failure to put back a host object that the tenant's isolation or its running pods need.
type missingError struct {
	object string
	cause  error
}

func (e missingError) Error() string { return e.object + ": " + e.cause.Error() }
func (e missingError) Unwrap() error { return e.cause }

// missingIf marks err, which may be nil, as a failure to write that object on the host.
func missingIf(err error, kind translate.Kind, at client.ObjectKey) error {
	if err == nil || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return err
	}
	return missingError{fmt.Sprint(kind, " ", cache.NewObjectName(at.Namespace, at.Name)), err}
}

// noteMissing passes over a first failure, since a new RoleBinding takes a moment to have its effect.
func (s *Session) noteMissing(k key, err error) {
	missing, isMissing := errors.AsType[missingError](err)
	switch {
	case isMissing && s.told.get(k) != "":
		if s.missing.swap(k, missing.Error()) == "" {
			s.notify()
		}
	case s.missing.get(k) != "":
		s.missing.delete(k)
		s.notify()
	}
}

// Missing describes each host object that should exist and could not be put back.
func (s *Session) Missing() []string {
	return slices.Compact(slices.Sorted(slices.Values(s.missing.values())))
}
