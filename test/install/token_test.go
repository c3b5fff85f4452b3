package install

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/test/harness"
)

func (f *fixture) endpoint() registration.Endpoint {
	f.Helper()
	current, err := registration.Read(f.Context(), f)
	f.must(err)
	endpoint, _ := current.Endpoint()
	return endpoint
}

// ask sends a pod of the namespace straight to the replica's port, and returns the status and the body.
func (f *fixture) ask(path string) string {
	f.Helper()
	httpClient, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: f.endpoint().CABundle}})
	f.must(err)
	defer httpClient.CloseIdleConnections()
	request, err := http.NewRequestWithContext(f.Context(), http.MethodPost, "https://"+replica.WebhookAddress+path, strings.NewReader(fmt.Sprintf(
		`{"request": {"resource": {"version": "v1", "resource": "pods"}, "operation": "CREATE", "namespace": %q,
  "object": {"spec": {"containers": [{"name": "app"}]}}}}`, f.name)))
	f.must(err)
	response, err := httpClient.Do(request)
	f.must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	f.must(err)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

const refusedCaller = "403 Narthex answers only the API server\n"

func TestOnlyTheAPIServerIsAnswered(t *testing.T) {
	f := newFixture(t)
	f.enforce("sandbox")
	for _, route := range []string{registration.MutatePath, registration.ValidatePath, registration.WarnPath, registration.PolicyPath} {
		for _, prefix := range []string{"", "/" + string(registration.NewToken())} {
			if got := f.ask(prefix + route); got != refusedCaller {
				t.Errorf("%s: got %s", prefix+route, got)
			}
		}
	}
	registered := "/" + string(f.endpoint().Token) + registration.MutatePath
	harness.Contains(t, f.ask(registered), "200 ", `"patch"`)
	f.awaitStatus(0, "ok callers")

	// An outage discloses the token, so it does not outlast one.
	f.restart()
	harness.Eventually(t, "the old token to be refused", func() error {
		got := f.ask(registered)
		return harness.Expect(got == refusedCaller, got)
	})
	f.awaitPool("sandbox")
}

func TestTheTokenIsInNothingThatNarthexWrites(t *testing.T) {
	f := newFixture(t)
	f.restart("--webhook-timeout=1s", "--log-level=debug")
	defer f.restart()
	f.enforce("sandbox")
	token := string(f.endpoint().Token)
	f.ask("/" + token + "/no-such-route")

	replica.Signal(syscall.SIGSTOP)
	quoted := f.Create(t.Context(), f.policy("other"))
	status := f.narthex("status")
	replica.Signal(syscall.SIGCONT)
	harness.Contains(t, fmt.Sprint(quoted), token)
	harness.Contains(t, status.Stdout, "failed calling webhook", "/token-****")

	log, err := os.ReadFile(replica.Log)
	f.must(err)
	var events corev1.EventList
	f.must(f.List(t.Context(), &events))
	policy := f.policy("")
	f.Reload(t, policy)
	for name, text := range map[string]string{
		"narthex status": fmt.Sprint(status), "narthex check": fmt.Sprint(f.narthex("check", "-o", "json")), "the log": string(log),
		"the metrics": harness.Metrics(t, replica), "the events": events.String(), "the policy": fmt.Sprint(policy),
	} {
		if strings.Contains(text, token) {
			t.Errorf("the token is in %s", name)
		}
	}
}
