package monitor

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/narthex-dev/narthex/internal/kube/listing"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestAClusterThatDoesNotFitInMemoryIsUnknown(t *testing.T) {
	const limit = 96 << 20
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(limit))
	mapper := meta.NewDefaultRESTMapper([]schema.GroupVersion{appsv1.SchemeGroupVersion})
	mapper.Add(appsv1.SchemeGroupVersion.WithKind("Deployment"), meta.RESTScopeNamespace)
	argument := strings.Repeat("x", 64<<10)
	for size, want := range map[int]simulate.Verdict{1 << 20: simulate.Recovers, 4 * limit: simulate.Unknown} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			separator := `{"items":[`
			for i := 0; i < size/len(argument) && r.Context().Err() == nil; i++ {
				fmt.Fprintf(w, `%s{"metadata":{"name":"d%d"},"spec":{"template":{"spec":{"containers":[{"args":["%s"]}]}}}}`, separator, i, argument)
				separator = ","
			}
			fmt.Fprint(w, "]}")
		}))
		defer server.Close()
		lister, err := listing.New(&rest.Config{Host: server.URL}, mapper)
		harness.Must(t, err)
		result, err := (&monitor{lister: lister, clock: clock.RealClock{}}).evaluate(t.Context())
		harness.Must(t, err)
		if result.Verdict != want {
			t.Errorf("with %d MiB of workloads: got %+v, want %s", size>>20, result, want)
		}
	}
}
