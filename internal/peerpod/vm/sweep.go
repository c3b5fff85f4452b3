package vm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// Sweep deletes this cluster's VMs that no record accounts for, and returns their
// keys. records must not read from a cache.
func (c *Cloud) Sweep(ctx context.Context, records client.Reader) (strays []string, err error) {
	// A record comes before its VM, so listing in this order cannot take a new VM for a stray.
	if err := c.call(ctx, "list", func(ctx context.Context) (err error) {
		strays, err = c.provider.List(ctx)
		return err
	}); err != nil {
		return nil, fmt.Errorf("listing the VMs: %w", err)
	}
	var list v1alpha1.PodVMList
	if err := records.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("listing the records: %w", err)
	}
	accounted := map[string]bool{}
	for _, record := range list.Items {
		accounted[string(record.UID)] = record.Status.Phase != v1alpha1.VMFailed
	}
	strays = slices.DeleteFunc(strays, func(key string) bool { return accounted[key] })
	for _, key := range strays {
		err = errors.Join(err, c.delete(ctx, key))
	}
	return strays, err
}
