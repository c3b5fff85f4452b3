package syncer

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pagedPods serves a list in pages, and notes the most pods that were out and not yet trimmed.
type pagedPods struct{ total, served, trimmed, mostUntrimmed int }

func (p *pagedPods) List(_ context.Context, options metav1.ListOptions) (*corev1.PodList, error) {
	first, _ := strconv.Atoi(options.Continue)
	page := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
	for p.served = first; p.served < min(first+int(options.Limit), p.total); p.served++ {
		page.Items = append(page.Items, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(p.served)}})
	}
	if p.served < p.total {
		page.Continue = fmt.Sprint(p.served)
	}
	p.mostUntrimmed = max(p.mostUntrimmed, p.served-p.trimmed)
	return page, nil
}

func (*pagedPods) Watch(context.Context, metav1.ListOptions) (watch.Interface, error) {
	return watch.NewEmptyWatch(), nil
}

func TestAListIsTrimmedPageByPage(t *testing.T) {
	pods := &pagedPods{total: 3*pageSize + 1}
	list, err := listTrimmed(t.Context(), pods, selection{}, func(pod client.Object) client.Object {
		pods.trimmed++
		return &podSummary{node: pod.GetName()}
	})
	if err != nil {
		t.Fatal(err)
	}
	items, err := meta.ExtractListWithAlloc(list)
	if err != nil {
		t.Fatal(err)
	}
	if len(items) != pods.total || items[pageSize].(*podSummary).node != fmt.Sprint(pageSize) || pods.mostUntrimmed != pageSize ||
		list.(metav1.ListInterface).GetResourceVersion() != "7" {
		t.Errorf("got %d items after %+v", len(items), pods)
	}
}

func TestThePodCacheKeepsTheNewestWithinItsBytes(t *testing.T) {
	cache := newPodCache()
	put := func(name string, size int) {
		cache.put(key{name: name}, &corev1.Pod{Spec: corev1.PodSpec{Hostname: strings.Repeat("x", size)}})
	}
	has := func(name string) bool { return cache.get(key{name: name}) != nil }
	for _, name := range []string{"a", "b", "b", "b"} {
		put(name, podCacheBytes*2/5)
	}
	if !has("a") || !has("b") {
		t.Error("a pod's new version did not replace its old one")
	}
	put("c", podCacheBytes*2/5)
	if has("a") || !has("b") || !has("c") {
		t.Error("the oldest pod did not make room")
	}
	put("c", podCacheBytes+1)
	if has("c") || cache.size > podCacheBytes {
		t.Errorf("a pod that cannot fit left its old version, or %d bytes", cache.size)
	}
}
