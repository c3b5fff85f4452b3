package harness

import (
	"io"
	"net/http"
	"regexp"
	"strconv"
	"testing"

	"github.com/narthex-dev/narthex/internal/lab"
)

var successfulWrites = regexp.MustCompile(`(?m)^apiserver_request_total\{code="20.",.*,resource="([^"]*)",.*verb="(?:POST|PUT|PATCH|APPLY|DELETE)".*\} (\S+)$`)

// Metrics returns a replica's, as text.
func Metrics(tb testing.TB, replica *lab.Replica) string {
	tb.Helper()
	request, err := http.NewRequestWithContext(tb.Context(), http.MethodGet, "http://"+replica.MetricsAddress+"/metrics", nil)
	Must(tb, err)
	response, err := http.DefaultClient.Do(request)
	Must(tb, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	Must(tb, err)
	return string(text)
}

// Writes returns how many writes an API server has accepted, by resource, as its own metrics count them.
func Writes(tb testing.TB, cluster *lab.Cluster) map[string]float64 {
	tb.Helper()
	metrics, err := cluster.Client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(tb.Context())
	Must(tb, err)
	writes := map[string]float64{}
	for _, match := range successfulWrites.FindAllSubmatch(metrics, -1) {
		count, err := strconv.ParseFloat(string(match[2]), 64)
		Must(tb, err)
		writes[string(match[1])] += count
	}
	return writes
}
