package listing

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/client-go/rest"
)

func eachPod(t *testing.T, server http.HandlerFunc, visit func(jsontext.Value) error) error {
	t.Helper()
	started := httptest.NewServer(server)
	defer started.Close()
	lister, err := New(&rest.Config{Host: started.URL}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return lister.Each(t.Context(), &meta.RESTMapping{Resource: corev1.SchemeGroupVersion.WithResource("pods")}, Full, visit)
}

func TestPages(t *testing.T) {
	const expired = `{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410,"metadata":{"continue":%q}}`
	const first = `{"metadata":{"continue":"next"},"items":[1,2]}`
	for name, test := range map[string]struct {
		pages map[string]string // by token
		want  string
		fails bool
	}{
		"two pages":           {pages: map[string]string{"": first, "next": `{"items":[3],"metadata":{}}`}, want: "123"},
		"no items":            {pages: map[string]string{"": `{"items":null}`}},
		"a renewed token":     {pages: map[string]string{"": first, "next": fmt.Sprintf(expired, "new"), "new": `{"items":[3]}`}, want: "123"},
		"an expired token":    {pages: map[string]string{"": first, "next": fmt.Sprintf(expired, "")}, want: "12", fails: true},
		"a page is cut short": {pages: map[string]string{"": `{"items":[1,`}, want: "1", fails: true},
	} {
		var got strings.Builder
		err := eachPod(t, func(w http.ResponseWriter, r *http.Request) {
			if limit := r.FormValue("limit"); limit != "100" {
				t.Errorf("%s: the limit is %q", name, limit)
			}
			page := test.pages[r.FormValue("continue")]
			w.Header().Set("Content-Type", "application/json")
			if strings.Contains(page, "Expired") {
				w.WriteHeader(http.StatusGone)
			}
			fmt.Fprint(w, page)
		}, func(item jsontext.Value) error {
			got.Write(item)
			return nil
		})
		if got.String() != test.want || (err != nil) != test.fails {
			t.Errorf("%s: got %q and %v, want %q", name, got.String(), err, test.want)
		}
	}
}

func TestAnObjectIsVisitedBeforeItsPageHasArrived(t *testing.T) {
	stop := errors.New("stop")
	err := eachPod(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, `{"items":[{},`)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}, func(jsontext.Value) error { return stop })
	if !errors.Is(err, stop) || err.Error() != "stop" {
		t.Errorf("got %v, want the visitor's own error", err)
	}
}
