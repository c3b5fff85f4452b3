package changes

import (
	"fmt"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

func TestDeletionsMissedByTheWatchAreReported(t *testing.T) {
	var got []string
	handler := Handler(func(o *metav1.ObjectMeta, gone bool) { got = append(got, fmt.Sprint(o.UID, " ", gone)) })
	first, second := &metav1.ObjectMeta{UID: "first"}, &metav1.ObjectMeta{UID: "second"}
	handler.OnAdd(first, true)
	handler.OnUpdate(first, first)
	handler.OnUpdate(first, second)
	handler.OnDelete(cache.DeletedFinalStateUnknown{Obj: second})
	handler.OnDelete(cache.DeletedFinalStateUnknown{})
	if want := []string{"first false", "first false", "first true", "second false", "second true"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
