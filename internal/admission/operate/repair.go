// Package operate holds what an operator does to an install from outside. It
// talks only to the API server, so all of it works while Narthex is down.
package operate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/admission/store"
)

// ErrNeverRegistered means that the API server sends Narthex nothing yet.
var ErrNeverRegistered = errors.New("the webhook configurations are empty: no replica has registered yet")

// patience outlasts a leader that is writing the same objects.
var patience = wait.Backoff{Steps: 10, Duration: 20 * time.Millisecond, Factor: 1.5, Jitter: 0.5}

// Repair writes the webhook configurations as the leader would, and reports
// whether that changed them.
func Repair(ctx context.Context, c client.Client) (changed bool, err error) {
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
	desired, err = current.Desired(ctx, c, endpoint, policies, time.Now())
	return current, desired, err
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
