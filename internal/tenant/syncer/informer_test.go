package syncer

import (
	"context"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pagedPods serves a list in pages, and records the most pods that were served and not yet trimmed.
type pagedPods struct {
	client.WithWatch
	total, served, trimmed, maxUntrimmed int
}

func (p *pagedPods) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	request, page := (&client.ListOptions{}).ApplyOptions(options), list.(*corev1.PodList)
	first, _ := strconv.Atoi(request.Continue)
	page.ResourceVersion = "7"
	for p.served = first; p.served < min(first+int(request.Limit), p.total); p.served++ {
		page.Items = append(page.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(p.served)}})
	}
	if p.served < p.total {
		page.Continue = strconv.Itoa(p.served)
	}
	p.maxUntrimmed = max(p.maxUntrimmed, p.served-p.trimmed)
	return nil
}

func TestAListIsTrimmedPageByPage(t *testing.T) {
	pods := &pagedPods{total: 3*pageSize + 1}
	q := query{client: pods, kind: corev1.SchemeGroupVersion.WithKind("Pod")}
	list, err := q.listTrimmed(t.Context(), func(pod client.Object) client.Object {
		pods.trimmed++
		return meta.AsPartialObjectMetadata(pod)
	})
	if err != nil {
		t.Fatal(err)
	}
	items, err := meta.ExtractListWithAlloc(list)
	if err != nil {
		t.Fatal(err)
	}
	if len(items) != pods.total || items[pageSize].(*metav1.PartialObjectMetadata).Name != strconv.Itoa(pageSize) ||
		pods.maxUntrimmed != pageSize || list.(metav1.ListInterface).GetResourceVersion() != "7" {
		t.Errorf("got %d items after %+v", len(items), pods)
	}
}
