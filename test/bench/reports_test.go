package bench

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/test/harness"
)

var reportsBaseline = flag.String("reports.baseline", "", "an earlier narthex binary to measure beside this one")

const (
	largePods = 1000
	// Each of a large pod's containers has the seven variables of 95 Services.
	largePodContainers, largePodVariables = 4, 7 * 95
)

// BenchmarkReports measures the peak private memory of whatever reads every pod of a cluster.
func BenchmarkReports(b *testing.B) {
	cluster := startCluster(b, 0)
	addLargePods(b, cluster)
	policy := filepath.Join(b.TempDir(), "policy.yaml")
	harness.Must(b, os.WriteFile(policy, []byte(`{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: p},
  spec: {match: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: large}}}, steps: [{uses: nodeSelector, with: {labels: {pool: shared}}}]}}`), 0o600))
	measure := func(binary string, serveFlags ...string) [3]float64 {
		return [3]float64{
			commandPeak(b, "recovers", binary, "check", "--kubeconfig="+cluster.Kubeconfig),
			commandPeak(b, fmt.Sprint(largePods, " would be changed"), binary, "audit", "-p", policy, "--kubeconfig="+cluster.Kubeconfig),
			standingCheckPeak(b, cluster, binary, serveFlags),
		}
	}
	names := [3]string{"check", "audit", "serve, through its first lockout check"}
	reportsRole, err := cluster.RoleFlags(operator.Reports)
	harness.Must(b, err)
	for i, peak := range measure(buildNarthex(b), reportsRole...) {
		harness.Target(b, "Peak private MiB of "+names[i], peak, 48)
	}
	if *reportsBaseline != "" {
		for i, peak := range measure(*reportsBaseline) {
			fmt.Printf("%-72s %6.2f\n", "The baseline's peak private MiB of "+names[i], peak)
		}
	}
}

func addLargePods(b *testing.B, cluster *lab.Cluster) {
	c := harness.NewClient(b, cluster.Config)
	c.AddNamespace(b, "large", nil)
	var env []corev1.EnvVar
	for i := range largePodVariables {
		env = append(env, corev1.EnvVar{Name: fmt.Sprintf("SERVICE_%03d_PORT_8080_TCP", i), Value: "tcp://10.96.100.100:8080"})
	}
	for i := range largePods {
		pod := harness.Pod("large", fmt.Sprint("p", i))
		pod.Spec.SchedulerName, pod.Spec.Containers = "none", nil
		for n := range largePodContainers {
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", n), Image: "example.com/a:1", Env: env})
		}
		harness.Must(b, c.Create(b.Context(), pod))
	}
}

// commandPeak runs a command to its end. Its output must hold want, which shows that it did its work.
func commandPeak(b *testing.B, want, binary string, args ...string) float64 {
	var output strings.Builder
	cmd := exec.CommandContext(b.Context(), binary, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	start := time.Now()
	harness.Must(b, cmd.Start())
	stop := samplePrivatePeak(cmd.Process.Pid)
	_ = cmd.Wait() // the output says more than the status
	peak := stop()
	if !strings.Contains(output.String(), want) {
		b.Fatalf("%q is missing from:\n%.1000s", want, output.String())
	}
	fmt.Printf("%s took %.1f s\n", args[0], time.Since(start).Seconds())
	return peak
}

func standingCheckPeak(b *testing.B, cluster *lab.Cluster, binary string, flags []string) float64 {
	replica, err := cluster.Launch(b.Context(), binary, append(flags, "--check-interval=1h")...)
	harness.Must(b, err)
	defer replica.Kill()
	stop := samplePrivatePeak(replica.PID())
	harness.Must(b, replica.Await(b.Context(), replica.Ready))
	harness.Must(b, wait.PollUntilContextTimeout(b.Context(), time.Second, 10*time.Minute, true, func(context.Context) (bool, error) {
		return strings.Contains(harness.Metrics(b, replica), "narthex_lockout_check_timestamp_seconds"), nil
	}))
	return stop()
}

// samplePrivatePeak samples a process until stop, which returns the peak in MiB. The kernel records only
// the peak of all resident memory, which includes the program's file.
func samplePrivatePeak(pid int) (stop func() float64) {
	private := regexp.MustCompile(`RssAnon:\s*(\d+) kB`)
	result := make(chan float64)
	go func() {
		ticker := time.NewTicker(5 * time.Millisecond)
		defer ticker.Stop()
		for peak := 0.0; ; {
			status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // the process may have ended
			if match := private.FindSubmatch(status); match != nil {
				kib, _ := strconv.ParseFloat(string(match[1]), 64)
				peak = max(peak, kib/1024)
			}
			select {
			case result <- peak:
				return
			case <-ticker.C:
			}
		}
	}()
	return func() float64 { return <-result }
}
