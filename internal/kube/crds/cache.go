package crds

import (
	"context"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// retryInterval is how often an informer asks for a kind that is missing.
const retryInterval = time.Second

// NewMapper is for manager.Options.MapperProvider. It maps Narthex's kinds without
// discovery, so a request for a missing kind fails with NotFound.
func NewMapper(config *rest.Config, httpClient *http.Client) (meta.RESTMapper, error) {
	discovered, err := apiutil.NewDynamicRESTMapper(config, httpClient)
	if err != nil {
		return nil, err
	}
	own := meta.NewDefaultRESTMapper([]schema.GroupVersion{v1alpha1.GroupVersion})
	for _, d := range All {
		own.Add(v1alpha1.GroupVersion.WithKind(d.Kind), meta.RESTScopeRoot)
	}
	return mapper{RESTMapper: discovered, own: own}, nil
}

type mapper struct {
	meta.RESTMapper
	own meta.RESTMapper
}

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if mapping, err := m.own.RESTMapping(kind, versions...); err == nil {
		return mapping, nil
	}
	return m.RESTMapper.RESTMapping(kind, versions...)
}

// NewInformer is for cache.Options.NewInformer. The informer of a missing kind
// syncs as empty, instead of blocking the whole cache.
func NewInformer(source cache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	inner := cache.ToListerWatcherWithContext(source)
	return cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			list, err := inner.ListWithContext(ctx, o)
			if apierrors.IsNotFound(err) {
				return &metav1.List{}, nil
			}
			return list, err
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			// Only the empty list above has no resource version. Any other watch must fail, so that the informer lists again.
			followsEmptyList := o.ResourceVersion == "" && o.SendInitialEvents == nil
			for {
				events, err := inner.WatchWithContext(ctx, o)
				if !followsEmptyList || !apierrors.IsNotFound(err) {
					return events, err
				}
				select {
				case <-ctx.Done():
					return nil, ctx.Err()
				case <-time.After(retryInterval):
				}
			}
		},
	}, kind, resync, indexers)
}
