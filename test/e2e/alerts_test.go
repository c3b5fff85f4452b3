//go:build e2e && linux

package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/narthex-dev/narthex/test/harness"
)

// damagedInstall has the series that the tests in test/install see in a real replica.
const damagedInstall = `narthex_webhooks_registered 0
narthex_crd_served{crd="podpolicies.narthex.dev"} 0
narthex_policies{state="Lost"} 1
`

func TestADamagedInstallRaisesAlerts(t *testing.T) {
	replica := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, damagedInstall) }))
	defer replica.Close()
	config := write(t, "alerts/prometheus.yaml", fmt.Sprintf(`{global: {scrape_interval: 1s, evaluation_interval: 1s}, rule_files: [%q],
  scrape_configs: [{job_name: narthex, static_configs: [{targets: [%q]}]}]}`,
		harness.Root("deploy", "chart", "files", "alerts.yaml"), replica.Listener.Addr()))
	prometheus := command(t, "prometheus", "--web.listen-address=127.0.0.1:9091", "--storage.tsdb.path="+workDir("alerts", "series"),
		"--config.file="+config)
	harness.Must(t, prometheus.Start())
	defer func() { _, _ = prometheus.Process.Kill(), prometheus.Wait() }()
	for _, alert := range []string{"NarthexWebhooksUnregistered", "NarthexCRDMissing", "NarthexPoliciesLost"} {
		harness.Eventually(t, alert, func() error {
			active := harness.Try(t, command(t, "busybox", "wget", "-qO-", "http://127.0.0.1:9091/api/v1/alerts")).Stdout
			return harness.Expect(strings.Contains(active, alert), active)
		})
	}
}
