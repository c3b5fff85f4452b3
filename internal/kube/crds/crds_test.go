package crds

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/operator/health"
)

var (
	errNotFound  = apierrors.NewNotFound(schema.GroupResource{}, "")
	errForbidden = apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("no"))
	errDown      = errors.New("down")
)

// fakeReader answers every Get as for a CustomResourceDefinition, and lists one Tenant.
type fakeReader struct {
	getErr, listErr error
	deleting        bool
	tenantSpec      map[string]any
}

func (r fakeReader) Get(_ context.Context, _ client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if r.deleting {
		object.SetDeletionTimestamp(new(metav1.Now()))
	}
	return r.getErr
}

func (r fakeReader) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if tenants, ok := list.(*unstructured.UnstructuredList); ok && tenants.GetKind() == "TenantList" {
		tenants.Items = []unstructured.Unstructured{{Object: map[string]any{"metadata": map[string]any{"name": "acme"}, "spec": r.tenantSpec}}}
	}
	return r.listErr
}

func TestCheckAndHealth(t *testing.T) {
	const missing = "the CRD tenants.narthex.dev is missing or being deleted, so no tenant is synced"
	for name, test := range map[string]struct {
		reader  fakeReader
		want    error
		message string
	}{
		"served":                    {fakeReader{}, nil, "are served"},
		"the role may read neither": {fakeReader{getErr: errForbidden, listErr: errForbidden}, nil, "are served"},
		"absent":                    {fakeReader{getErr: errNotFound}, ErrMissing, missing},
		"being deleted":             {fakeReader{deleting: true}, ErrMissing, missing},
		"only the list shows it":    {fakeReader{getErr: errForbidden, listErr: errNotFound}, ErrMissing, missing},
		"absent from discovery":     {fakeReader{listErr: &meta.NoKindMatchError{}}, ErrMissing, missing},
		"reading the CRD fails":     {fakeReader{getErr: errDown}, errDown, "reading the CustomResourceDefinition"},
		"listing its objects fails": {fakeReader{listErr: errDown}, errDown, "listing podpolicies.narthex.dev: down"},
	} {
		if err := Tenants.Check(t.Context(), test.reader); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
		if got := Health(t.Context(), test.reader); (got.State == health.OK) != (test.want == nil) || !strings.Contains(got.Message, test.message) {
			t.Errorf("%s: got %+v, want %q", name, got, test.message)
		}
	}
}

func TestUnknownFields(t *testing.T) {
	for field, want := range map[string]string{
		"adopt": "[]",
		"newer": "[{fields warning Tenant acme: spec.newer is kept, but this build ignores it}]",
	} {
		if got := fmt.Sprint(UnknownFields(t.Context(), fakeReader{tenantSpec: map[string]any{field: "x"}})); got != want {
			t.Errorf("%s: got %s, want %s", field, got, want)
		}
	}
}

func TestTheMonitorLogsEachChangeOnce(t *testing.T) {
	var log strings.Builder
	registry := prometheus.NewRegistry()
	m := NewMonitor(nil, registry, slog.New(slog.NewTextHandler(&log, nil)))
	for i, step := range []struct {
		result error
		served float64
		lines  int
	}{{nil, 1, 0}, {errDown, 1, 0}, {ErrMissing, 0, 1}, {ErrMissing, 0, 1}, {errDown, 0, 1}, {nil, 1, 2}} {
		m.observe(Tenants, step.result)
		families, err := registry.Gather()
		if err != nil {
			t.Fatal(err)
		}
		if served := families[0].GetMetric()[0].GetGauge().GetValue(); served != step.served || strings.Count(log.String(), "\n") != step.lines {
			t.Errorf("step %d: the metric is %v, and the log is:\n%s", i, served, &log)
		}
	}
}

func TestAnInformerSyncsWithoutItsKindAndFillsWhenItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var installed atomic.Bool
		informer := NewInformer(&cache.ListWatch{
			ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) { return nil, errNotFound },
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
				if !installed.Load() {
					return nil, errNotFound
				}
				events := watch.NewRaceFreeFake()
				events.Add(&v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: "acme", ResourceVersion: "1"}})
				return events, nil
			},
		}, &v1alpha1.Tenant{}, 0, nil)
		go informer.RunWithContext(t.Context())

		time.Sleep(3 * retryInterval) // on the bubble's fake clock
		synctest.Wait()
		if keys := informer.GetStore().ListKeys(); !informer.HasSynced() || len(keys) > 0 {
			t.Fatalf("synced: %t, with %v", informer.HasSynced(), keys)
		}
		installed.Store(true)
		time.Sleep(retryInterval)
		synctest.Wait()
		if keys := informer.GetStore().ListKeys(); fmt.Sprint(keys) != "[acme]" {
			t.Errorf("got %v", keys)
		}
	})
}
