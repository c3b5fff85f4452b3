package queue

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

const (
	// mostUnderWay bounds the gates that are being lifted at one time.
	mostUnderWay = 16
	retryPause   = time.Second
	// fenceCheckInterval is how soon an idle leader notices that the fence is gone.
	fenceCheckInterval = 2 * time.Second
	// longestRequest is how long the API server may work on a write.
	longestRequest = time.Minute
	// sitOut is how long a pod that admission would not let go stays out of the queue.
	sitOut = 30 * time.Second
)

// Gatekeeper lifts the gates of the pods that the books grant a slot. Only the leader runs it.
type Gatekeeper struct {
	Books  *Books
	Fence  *Fence
	Client client.Client
	Events events.EventRecorder
	Log    *slog.Logger

	// underWay is guarded by the books' lock.
	underWay map[types.UID]bool
}

// Run needs books that hold all that existed after the fence was taken. It ends with ctx, or when it loses the fence.
func (g *Gatekeeper) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	g.underWay = map[types.UID]bool{}
	for _, p := range g.inherit() {
		workers.Go(func() { g.lift(ctx, p, time.Now().Add(longestRequest)) })
	}
	workers.Go(func() { wait.UntilWithContext(ctx, g.tell, eventInterval) })
	workers.Go(func() { wait.UntilWithContext(ctx, g.endDeferrals, time.Second) })
	workers.Go(func() { wait.UntilWithContext(ctx, g.enforceDeadlines, deadlineInterval) })
	fenceCheck := time.NewTicker(fenceCheckInterval)
	defer fenceCheck.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-fenceCheck.C:
			if err := g.Fence.refresh(ctx); isFinal(err) {
				return err
			}
		case <-g.Books.changed:
		}
		grants, all := g.grant()
		if len(grants) == 0 {
			continue
		}
		if err := g.announce(ctx, all); err != nil {
			return err
		}
		for _, p := range grants {
			workers.Go(func() { g.lift(ctx, p, time.Time{}) })
		}
	}
}

func (g *Gatekeeper) inherit() (pods []pod) {
	g.Books.change(func() {
		for _, uid := range g.Fence.inherited {
			if home := g.Books.homes[uid]; home.stageOf(uid) == waiting {
				home.edit(uid, func(c *claim) { c.stage, c.releasedAt = granted, time.Now() })
				g.underWay[uid] = true
				pods = append(pods, home.claims[uid].pod)
			}
		}
	})
	return pods
}

func (g *Gatekeeper) grant() (grants []pod, underWay []string) {
	g.Books.mu.Lock()
	defer g.Books.mu.Unlock()
	for more := true; more; {
		more = false
		for _, l := range g.Books.ledgers {
			if len(g.underWay) >= mostUnderWay {
				break
			}
			if c := l.grant(time.Now()); c != nil {
				more = true
				g.underWay[c.uid] = true
				grants = append(grants, c.pod)
			}
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(g.underWay)) {
		underWay = append(underWay, string(uid))
	}
	return grants, underWay
}

func (g *Gatekeeper) announce(ctx context.Context, uids []string) error {
	return wait.PollUntilContextCancel(ctx, retryPause, true, func(ctx context.Context) (bool, error) {
		err := g.Fence.write(ctx, uids)
		if err == nil || isFinal(err) {
			return true, err
		}
		g.Log.Error("could not record the granted slots", "error", err)
		return false, nil
	})
}

// lift keeps the slot for as long as any attempt, ours or an earlier leader's, may still succeed.
func (g *Gatekeeper) lift(ctx context.Context, p pod, unsureUntil time.Time) {
	patch := client.RawPatch(types.StrategicMergePatchType, fmt.Appendf(nil,
		`{"metadata":{"uid":%q,"annotations":{%q:%q}},"spec":{"schedulingGates":[{"$patch":"delete","name":%q}]}}`,
		p.uid, v1alpha1.ReleasedAnnotation, p.releasedAt.UTC().Format(time.RFC3339), v1alpha1.VMGate))
	refused := false
	_ = wait.PollUntilContextCancel(ctx, retryPause, true, func(ctx context.Context) (bool, error) {
		if !g.stillGranted(p.uid) {
			return true, nil
		}
		err := g.Client.Patch(ctx, p.object(), patch)
		if client.IgnoreNotFound(err) == nil || ctx.Err() != nil {
			return true, ctx.Err()
		}
		g.Events.Eventf(p.object(), nil, corev1.EventTypeWarning, "ReleaseFailed", "Release",
			"The pod has a VM slot, but its gate could not be lifted: %.200v", err)
		if !isRefusal(err) {
			unsureUntil = time.Now().Add(longestRequest)
		}
		refused = time.Now().After(unsureUntil)
		return refused, nil
	})
	g.Books.change(func() {
		delete(g.underWay, p.uid)
		if refused && g.Books.homes[p.uid].stageOf(p.uid) == granted {
			g.Books.deferred[p.uid] = time.Now().Add(sitOut)
			g.Books.withdraw(p.uid)
		}
	})
}

// isRefusal reports whether the API server has surely not made a change.
func isRefusal(err error) bool {
	return apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsConflict(err) ||
		apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed calling webhook")
}

func (g *Gatekeeper) stillGranted(uid types.UID) bool {
	g.Books.mu.Lock()
	defer g.Books.mu.Unlock()
	return g.Books.homes[uid].stageOf(uid) == granted
}

func (p pod) object() *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name, UID: p.uid}}
}
