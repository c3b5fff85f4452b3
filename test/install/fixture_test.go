package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

// fixture is one test's namespace. Its policy and pool have the same name.
type fixture struct {
	*testing.T
	*harness.Client
	name string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{T: t, Client: harness.NewClient(t, cluster.Config), name: "t-" + rand.String(8)}
	f.AddNamespace(t, f.name, map[string]string{"test": f.name})
	return f
}

func (f *fixture) must(err error) { f.Helper(); harness.Must(f, err) }

func (f *fixture) ctx() context.Context { return context.WithoutCancel(f.Context()) }

// policy gives the namespace's pods the node selector "pool".
func (f *fixture) policy(pool string) *unstructured.Unstructured {
	return harness.Parse(f, `{apiVersion: narthex.dev/v1alpha1, kind: PodPolicy, metadata: {name: %s}, spec: {
  match: {namespaceSelector: {matchLabels: {test: %[1]s}}}, steps: [{uses: nodeSelector, with: {labels: {pool: %s}}}]}}`, f.name, pool)
}

// enforce returns once that policy is in force.
func (f *fixture) enforce(pool string) {
	f.Helper()
	f.addWhenServed(f.policy(pool))
	f.AwaitPolicy(f, f.name, v1alpha1.ReasonActive)
	f.awaitPool(pool)
}

// addWhenServed is Add for an object whose CRD or webhook may have just returned.
func (f *fixture) addWhenServed(object client.Object) {
	f.Helper()
	harness.Eventually(f, "the API server to accept "+object.GetName(), func() error { return f.Create(f.Context(), object) })
	f.Cleanup(func() { f.must(client.IgnoreNotFound(f.Delete(f.ctx(), object))) })
}

// admittedPool returns the node selector that a plain pod would be given.
func (f *fixture) admittedPool() (string, error) {
	pod := harness.Pod(f.name, "probe")
	err := f.Create(f.ctx(), pod, client.DryRunAll)
	return pod.Spec.NodeSelector["pool"], err
}

func (f *fixture) awaitPool(want string) {
	f.Helper()
	harness.Eventually(f, fmt.Sprintf("pods to get the pool %q", want), func() error {
		pool, err := f.admittedPool()
		return errors.Join(err, harness.Expect(pool == want, pool))
	})
}

func (f *fixture) awaitGone(object client.Object) {
	f.Helper()
	harness.Eventually(f, object.GetName()+" to go", func() error {
		err := f.Get(f.ctx(), client.ObjectKeyFromObject(object), object)
		return harness.Expect(apierrors.IsNotFound(err), fmt.Sprint(err, object.GetFinalizers()))
	})
}

func hasAll(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func (f *fixture) awaitMetrics(parts ...string) {
	f.Helper()
	harness.Eventually(f, fmt.Sprint("the metrics ", parts), func() error {
		return harness.Expect(hasAll(harness.Metrics(f, replica), parts), "other values")
	})
}

func (f *fixture) narthex(args ...string) harness.Outcome {
	f.Helper()
	return harness.Try(f, exec.CommandContext(f.ctx(), os.Args[0], append(args, "--kubeconfig="+cluster.Kubeconfig)...))
}

// awaitStatus waits until "narthex status" has every part, whatever the spaces between its columns.
func (f *fixture) awaitStatus(exit int, parts ...string) {
	f.Helper()
	harness.Eventually(f, "the status", func() error {
		outcome := f.narthex("status")
		return harness.Expect(outcome.Status == exit && hasAll(strings.Join(strings.Fields(outcome.Stdout), " "), parts), outcome)
	})
}

// restart replaces the replica with one at the same address. It fails the test if the old one had stopped by itself.
func (f *fixture) restart(flags ...string) {
	f.Helper()
	f.must(replica.Ready(f.ctx()))
	f.must(replica.Terminate(f.ctx()))
	f.start(flags...)
}

func (f *fixture) start(flags ...string) {
	f.Helper()
	address := replica.WebhookAddress
	started, err := cluster.Serve(f.ctx(),
		slices.Concat(serveFlags, flags, []string{"--webhook-address=" + address, "--webhook-url=https://" + address})...)
	f.must(err)
	replica, started.WebhookAddress = started, address
}

// watchForUncheckedPods fails the test if a pod is admitted without a pool before stop is called.
func (f *fixture) watchForUncheckedPods() (stop func()) {
	return f.probe(func(pool string, err error) error {
		return harness.Expect(err != nil || pool != "", "a pod that no policy saw")
	})
}

// probe creates pods as dry runs until stop is called, and fails the test if check returns an error for one.
func (f *fixture) probe(check func(pool string, err error) error) (stop func()) {
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	running.Go(func() {
		wait.UntilWithContext(ctx, func(context.Context) {
			if err := check(f.admittedPool()); err != nil {
				f.Error(err)
				cancel()
			}
		}, 20*time.Millisecond)
	})
	stop = func() { cancel(); running.Wait() }
	f.Cleanup(stop)
	return stop
}
