package syncer

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/kube/changes"
)

// pageSize bounds the untrimmed objects that are in memory at once, with a server that cannot stream its lists.
const pageSize = 50

// listWatcher is any of client-go's clients for one resource.
type listWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// selection narrows an informer by label or by field.
type selection struct{ labels, fields string }

// newInformer keeps only what trim returns of each object. trim may change its argument, and may be given its own result.
func newInformer[L runtime.Object](
	source listWatcher[L], example runtime.Object, selected selection, trim func(client.Object) client.Object,
) cache.SharedIndexInformer {
	transform := func(object client.Object) client.Object {
		object.SetManagedFields(nil)
		return trim(object)
	}
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return listTrimmed(ctx, source, selected, transform)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.LabelSelector, options.FieldSelector = selected.labels, selected.fields
			return source.Watch(ctx, options)
		},
	}, example, 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
	// It fails only once the informer runs.
	_ = informer.SetTransform(func(object any) (any, error) { return transform(object.(client.Object)), nil })
	return informer
}

// listTrimmed trims each page before it asks for the next. An informer's own list would hold them all first.
func listTrimmed[L runtime.Object](
	ctx context.Context, source listWatcher[L], selected selection, trim func(client.Object) client.Object,
) (runtime.Object, error) {
	all := &metainternalversion.List{}
	options := metav1.ListOptions{LabelSelector: selected.labels, FieldSelector: selected.fields, Limit: pageSize}
	for {
		page, err := source.List(ctx, options)
		if err != nil {
			return nil, err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		err = meta.EachListItemWithAlloc(page, func(object runtime.Object) error {
			all.Items = append(all.Items, trim(object.(client.Object)))
			return nil
		})
		all.ResourceVersion, options.Continue = position.GetResourceVersion(), position.GetContinue()
		if err != nil || options.Continue == "" {
			return all, err
		}
	}
}

func onChange[T client.Object](informer cache.SharedIndexInformer, handle func(object T, gone bool)) error {
	_, err := informer.AddEventHandler(changes.Handler(handle))
	return err
}

// cached returns nil if the informer has no such object. The result must not be changed.
func cached[T any](informer cache.SharedIndexInformer, namespace, name string) *T {
	typed, _ := any(cachedObject(informer, namespace, name)).(*T)
	return typed
}

func cachedObject(informer cache.SharedIndexInformer, namespace, name string) client.Object {
	stored, _, _ := informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String()) // a store cannot fail
	object, _ := stored.(client.Object)
	return object
}

func indexed[T any](informer cache.SharedIndexInformer, index, value string) []T {
	objects, _ := informer.GetIndexer().ByIndex(index, value) // it fails only for an unknown index
	return as[T](objects)
}

func listed[T any](informer cache.SharedIndexInformer) []T { return as[T](informer.GetStore().List()) }

func as[T any](objects []any) []T {
	typed := make([]T, len(objects))
	for i, object := range objects {
		typed[i] = object.(T)
	}
	return typed
}
