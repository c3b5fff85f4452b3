package cli

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/narthex-dev/narthex/internal/kube/listing"
)

func (c clusterFlags) lister(mapper meta.RESTMapper) (*listing.Lister, error) {
	config, err := c.config()
	if err != nil {
		return nil, err
	}
	config.Timeout = cmp.Or(config.Timeout, time.Minute)
	return listing.New(config, mapper)
}
