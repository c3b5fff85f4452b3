package bench

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/test/harness"
)

const fixedAnswerCommand = "fixed-answer"

// threeEdits and fixedPatch make the same pod.
const (
	threeEdits = `[
  {uses: nodeSelector, with: {labels: {pool: sandbox}}},
  {uses: tolerations, with: {add: [{key: pool, operator: Equal, value: sandbox, effect: NoSchedule}]}},
  {uses: runtimeClass, with: {name: sandbox}}]`
	fixedPatch = `[{"op":"add","path":"/spec/nodeSelector","value":{"pool":"sandbox"}},` +
		`{"op":"add","path":"/spec/tolerations/-","value":{"key":"pool","operator":"Equal","value":"sandbox","effect":"NoSchedule"}},` +
		`{"op":"add","path":"/spec/runtimeClassName","value":"sandbox"}]`
)

// serveFixedAnswer is the least that a webhook can do: it reads the request's id
// and nothing of the pod. Like Narthex, it speaks HTTP/1.1.
func serveFixedAnswer(address, dir string) error {
	server := &http.Server{Addr: address, Protocols: &http.Protocols{}, ReadHeaderTimeout: time.Minute}
	server.Protocols.SetHTTP1(true)
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review struct{ Request struct{ UID types.UID } }
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(admissionv1.AdmissionReview{
			TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
			Response: &admissionv1.AdmissionResponse{
				UID: review.Request.UID, Allowed: true, Patch: []byte(fixedPatch), PatchType: new(admissionv1.PatchTypeJSONPatch),
			},
		})
	})
	return server.ListenAndServeTLS(filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key"))
}

func startFixedAnswer(b *testing.B, cluster *lab.Cluster) registrationv1.WebhookClientConfig {
	b.Helper()
	addresses, err := lab.FreeAddresses(b.Context(), netip.MustParseAddr("127.0.0.1"), 1)
	harness.Must(b, err)
	cert, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	harness.Must(b, err)
	dir := b.TempDir()
	harness.Must(b, os.WriteFile(filepath.Join(dir, "tls.crt"), cert, 0o600))
	harness.Must(b, os.WriteFile(filepath.Join(dir, "tls.key"), key, 0o600))
	self, err := os.Executable()
	harness.Must(b, err)
	_, err = cluster.Run(fixedAnswerCommand, self, fixedAnswerCommand, addresses[0].String(), dir)
	harness.Must(b, err)
	return registrationv1.WebhookClientConfig{URL: new("https://" + addresses[0].String()), CABundle: cert}
}
