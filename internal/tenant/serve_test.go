package tenant

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/operator"
)

// leaseOverTime answers with a Lease's holder and version, as they are so many seconds after start.
type leaseOverTime struct {
	client.Reader
	start time.Time
	at    func(seconds int) (holder string, version int, err error)
}

func (l leaseOverTime) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	holder, version, err := l.at(int(time.Since(l.start).Seconds()))
	lease := object.(*coordinationv1.Lease)
	lease.Spec.HolderIdentity, lease.ResourceVersion = &holder, fmt.Sprint(version)
	return err
}

func TestWaitForFirstRelease(t *testing.T) {
	const old, current, forever = "narthex-5d9c7-abcde_0b1f6a52-8c3e-4d7a-9f10-2a6b7c8d9e0f", "narthex-6f8b4-fghij-x7k2p9qz", time.Hour
	for name, c := range map[string]struct {
		at   func(int) (string, int, error)
		want time.Duration
	}{
		"no Lease": {func(int) (string, int, error) {
			return "", 0, apierrors.NewNotFound(coordinationv1.Resource("leases"), "")
		}, 0},
		"this release leads":    {func(s int) (string, int, error) { return current, s, nil }, 0},
		"the old leader stays":  {func(s int) (string, int, error) { return old, s, nil }, forever},
		"the old leader dies":   {func(s int) (string, int, error) { return old, min(s, 40), nil }, 55 * time.Second},
		"the Lease is not read": {func(int) (string, int, error) { return "", 0, errors.New("timeout") }, forever},
		"the old leader stops": {func(s int) (string, int, error) {
			if s < 40 {
				return old, s, nil
			}
			return "", s, nil
		}, 40 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), forever)
				defer cancel()
				lease := leaseOverTime{start: time.Now(), at: c.at}
				proceed := waitForFirstRelease(ctx, operator.Env{Clock: clock.RealClock{}, Log: slog.New(slog.DiscardHandler)}, lease)
				if waited := time.Since(lease.start); waited != c.want || proceed != (c.want != forever) {
					t.Errorf("returned %t after %v, want %v", proceed, waited, c.want)
				}
			})
		})
	}
}
