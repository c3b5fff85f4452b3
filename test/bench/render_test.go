package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/narthex-dev/narthex/test/harness"
)

const renderRuns = 5

// BenchmarkRender times the whole command on an example policy and copies of
// the example Deployment, as separate documents and as one List.
func BenchmarkRender(b *testing.B) {
	binary := buildNarthex(b)
	workload, err := os.ReadFile(harness.Root("examples", "workloads", "web.yaml"))
	harness.Must(b, err)
	for _, layout := range []struct{ name, header, item string }{
		{"documents", "", "---\n" + string(workload)},
		{
			"one List",
			"apiVersion: v1\nkind: List\nitems:\n",
			"- " + strings.ReplaceAll(strings.TrimSpace(string(workload)), "\n", "\n  ") + "\n",
		},
	} {
		took := map[int]time.Duration{}
		for _, count := range []int{1000, 10000} {
			var input strings.Builder
			input.WriteString(layout.header)
			for i := range count {
				input.WriteString(strings.Replace(layout.item, "name: web", fmt.Sprint("name: web-", i), 1))
			}
			file := filepath.Join(b.TempDir(), "input.yaml")
			harness.Must(b, os.WriteFile(file, []byte(input.String()), 0o600))
			var samples []time.Duration
			for range renderRuns {
				start := time.Now()
				out := harness.Run(b, binary, "render", "-p", harness.Root("examples", "policies", "untrusted.yaml"), "-f", file,
					"--namespace-labels", "tier=untrusted,pool=sandbox")
				samples = append(samples, time.Since(start))
				if got := strings.Count(out, "runtimeClassName: kata"); got != count {
					b.Fatalf("%d of %d workloads were edited", got, count)
				}
			}
			took[count] = harness.Quantile(samples, 0.5)
			fmt.Printf("render, %5d workloads as %-9s %6.2f s\n", count, layout.name, took[count].Seconds())
		}
		harness.Target(b, "Time to render 10,000 workloads / 1,000, as "+layout.name, float64(took[10000])/float64(took[1000]), 12)
	}
}
