// Package changes reduces an informer's add, update and delete events to one callback.
package changes

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// Handler calls record for each version of an object. When the object is deleted, it passes the last version with gone set.
func Handler[T metav1.Object](record func(object T, gone bool)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { record(object.(T), false) },
		UpdateFunc: func(old, object any) {
			// After a gap in the watch, an object that was recreated comes as an update.
			before, now := old.(T), object.(T)
			if before.GetUID() != now.GetUID() {
				record(before, true)
			}
			record(now, false)
		},
		DeleteFunc: func(object any) {
			if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
				object = tombstone.Obj
			}
			if last, known := object.(T); known {
				record(last, true)
			}
		},
	}
}
