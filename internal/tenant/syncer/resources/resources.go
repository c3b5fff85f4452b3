// Package resources lists the kinds that the syncer syncs. Each has a package of its own below this one.
package resources

import (
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
	"github.com/narthex-dev/narthex/internal/tenant/syncer/resources/claims"
	"github.com/narthex-dev/narthex/internal/tenant/syncer/resources/endpointslices"
	"github.com/narthex-dev/narthex/internal/tenant/syncer/resources/nodes"
	"github.com/narthex-dev/narthex/internal/tenant/syncer/resources/pods"
	"github.com/narthex-dev/narthex/internal/tenant/syncer/resources/services"
	"github.com/narthex-dev/narthex/internal/tenant/syncer/resources/storageclasses"
)

// All returns the kinds to sync for one tenant.
func All(e *syncer.Engine) []syncer.Resource {
	nodeSyncer := nodes.New(e)
	podSyncer := pods.New(e, nodeSyncer.Bind)
	return []syncer.Resource{
		claims.Resource(e),
		podSyncer.Pods(),
		podSyncer.ConfigMaps(),
		podSyncer.Secrets(),
		services.Resource(e),
		endpointslices.Resource(e),
		nodeSyncer.Resource(),
		storageclasses.Resource(e),
	}
}
