package tenant

import (
	"context"
	"sync"

	"k8s.io/client-go/tools/cache"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// roster has one keeper for each name of a Tenant.
type roster struct {
	*leader
	startHost func() error
	running   sync.WaitGroup

	mu      sync.Mutex
	keepers map[string]*keeper
}

// handler passes over changes of status, which are the keepers' own.
func (r *roster) handler(ctx context.Context) cache.ResourceEventHandler {
	wake := func(object any) {
		if name, err := cache.DeletionHandlingObjectToName(object); err == nil && ctx.Err() == nil {
			r.wake(ctx, name.Name)
		}
	}
	return cache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(old, object any) {
		before, now := old.(*v1alpha1.Tenant), object.(*v1alpha1.Tenant)
		if sessionInputs(before) != sessionInputs(now) {
			wake(object)
		}
	}}
}

func (r *roster) wake(ctx context.Context, name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	k := r.keepers[name]
	if k == nil {
		k = &keeper{leader: r.leader, name: name, changed: make(chan struct{}, 1)}
		r.keepers[name] = k
		r.running.Go(func() {
			if r.startHost() == nil {
				k.run(ctx, r.retire)
			}
		})
	}
	k.wake()
}

// retire is false if the name has been used again meanwhile.
func (r *roster) retire(k *keeper) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(k.changed) > 0 {
		return false
	}
	delete(r.keepers, k.name)
	return true
}
