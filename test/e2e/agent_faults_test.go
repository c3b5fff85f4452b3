//go:build e2e && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/ttrpc"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/wire"
	"github.com/narthex-dev/narthex/test/harness"
)

func (w worker) takeBadCalls() {
	s := w.sandbox("bystander", nil)
	agent, before := s.boot(), processes("agent")
	for _, socket := range []string{hypervisorSocket, s.socket} {
		for _, frame := range []string{
			"\x00\x00", "GET / HTTP/1.1\r\n\r\n", "\xff\xff\xff\xff\x00\x00\x00\x01\x01\x00", "\x00\x00\x00\x09\x00\x00\x00\x01\x01\x00cut",
			"\x00\x00\x00\x03\x00\x00\x00\x01\x01\x00\xff\xff\xff", "\x00\x00\x00\x00\x00\x00\x00\x02\x09\xff",
		} {
			conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
			w.must(err)
			_, err = io.WriteString(conn, frame)
			w.must(errors.Join(err, conn.CloseWrite()))
			_, _ = io.Copy(io.Discard, conn) // an answer and a closed connection will both do
			w.must(conn.Close())
		}
	}
	_, err := ask(w.Context(), "hypervisor.Hypervisor/StopVM", wire.Message("\x0a\xff"))
	w.refused(err, "InvalidArgument")
	for _, id := range []string{"", "../x", "..", "a/b", "a\x00", s.id + "/..", strings.Repeat("a", 65)} {
		bad := *s
		bad.id = id
		for _, err := range []error{bad.create(), bad.start(), bad.stop()} {
			w.refused(err, "InvalidArgument")
		}
	}
	w.must(syscall.Mkfifo(workDir("pipe"), 0o600))
	other := *s
	other.id = rand.String(64)
	for _, other.namespace = range []string{
		"", "relative", "/missing", "/etc/passwd", workDir("pipe"), "/proc/1/ns/mnt", "/proc/1/ns/net",
	} {
		w.refused(other.create(), "InvalidArgument")
	}
	other.namespace = s.namespace
	for name, words := range map[string]string{
		"": "do not name a pod", "missing": "has no pod", "../x": "reading the pod", "k8s_bystander_default_earlier-uid_0": "has no pod",
	} {
		other.annotations = map[string]string{"io.kubernetes.cri.sandbox-name": name, "io.kubernetes.cri.sandbox-namespace": "default"}
		w.refused(other.create(), words)
	}
	// This one is accepted, as CRI-O would name it. Stopping it must not take the first one's tunnel.
	other.annotations["io.kubernetes.cri.sandbox-name"] = fmt.Sprintf("k8s_bystander_default_%s_1", s.pod.UID)
	w.must(errors.Join(other.create(), other.stop()))
	harness.Contains(w, w.fetch(s.pod, ""), "apf.json")
	w.must(errors.Join(checkHealth(w.Context(), agent),
		harness.Expect(fmt.Sprint(processes("agent")) == fmt.Sprint(before), "the agent has restarted"), s.stop()))
}

// startAside returns once the VM has been asked for.
func (s *sandbox) startAside() <-chan error {
	s.must(s.create())
	started := make(chan error, 1)
	go func() { started <- s.start() }()
	s.awaitRecord(v1alpha1.VMCreating)
	return started
}

func (w worker) takeIrregularCalls() {
	s := w.sandbox("irregular", nil)
	w.must(s.stop())
	w.refused(s.start(), "NotFound")

	started := s.startAside()
	w.must(s.stop())
	w.refused(<-started, "has been stopped")

	s.id = rand.String(64)
	started = s.startAside()
	w.refused(s.create(), "AlreadyExists")
	w.must(errors.Join(s.start(), <-started))

	// The pod's next sandbox comes with no stop between, and in a namespace of its own.
	next := *s
	next.id, next.namespace = rand.String(64), w.sandbox("lender", nil).namespace
	next.boot()
	harness.Eventually(w, "the first VM to go", func() error {
		return harness.Expect(len(processes("relay")) == 1 && len(strings.Fields(virsh(w, "list", "--name"))) == 1, leftInLibvirt(w))
	})

	// The Rust shim waits a second for a stop, and goes. Here the API server takes longer.
	hasty, cancel := context.WithTimeout(w.Context(), time.Second)
	defer cancel()
	w.cluster.APIServer.Signal(syscall.SIGSTOP)
	_ = next.order(hasty, "StopVM")
	w.cluster.APIServer.Signal(syscall.SIGCONT)
}

func (w worker) missStops() {
	s := w.sandbox("interrupted", nil)
	started := s.startAside()
	w.crashAgent()
	w.must(harness.Expect(<-started != nil, "the start has outlived its agent"))
	w.awaitNothingLeft()

	s.id = rand.String(64)
	agent := s.boot()
	w.must(w.Delete(w.Context(), s.awaitRecord(v1alpha1.VMRunning)))
	w.awaitNothingLeft()
	w.must(harness.Expect(checkHealth(w.Context(), agent) != nil, "the shim has not been told of the lost VM"))

	// One shim is killed while its pod runs, and another before it starts. Their namespaces go first.
	s.id = rand.String(64)
	s.boot()
	s.id = rand.String(64)
	w.must(errors.Join(s.create(), w.Delete(w.Context(), s.pod)))
}

func (w worker) shareWithAdaptor() {
	const staged = "/run/peerpod/adaptor.sock"
	listener, listenErr := net.ListenUnix("unix", &net.UnixAddr{Name: staged})
	adaptor, err := ttrpc.NewServer()
	w.must(errors.Join(listenErr, err, os.Rename(staged, hypervisorSocket)))
	defer adaptor.Close()
	adaptor.Register("hypervisor.Hypervisor", map[string]ttrpc.Method{"Version": func(context.Context, func(any) error) (any, error) {
		return wire.Message{}.With(1, "the adaptor").Proto(), nil
	}})
	go adaptor.Serve(w.Context(), listener) //nolint:errcheck // it ends with the listener
	w.replaceAgent()
	harness.Eventually(w, "the agent to notice", func() error {
		log := harness.Run(w, "kubectl", "logs", "-n", "kube-system", "daemonset/narthex-agent")
		return harness.Expect(strings.Contains(log, "another process serves the socket"), log)
	})
	version, err := ask(w.Context(), "hypervisor.Hypervisor/Version", nil)
	w.must(errors.Join(err, harness.Expect(version.Text(1) == "the adaptor", version), adaptor.Close()))
	w.awaitAgent()
}

func (w worker) checkAgentsRights() {
	var agents corev1.PodList
	w.must(w.List(w.Context(), &agents, client.MatchingLabels{"app.kubernetes.io/name": "narthex-agent"}))
	as := func(bound *authenticationv1.BoundObjectReference) *harness.Client {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}
		request, err := w.cluster.Client.CoreV1().ServiceAccounts("kube-system").CreateToken(w.Context(), "narthex-agent", request,
			metav1.CreateOptions{})
		w.must(err)
		config := rest.AnonymousClientConfig(w.cluster.Config)
		config.BearerToken = request.Status.Token
		return harness.NewClient(w, config)
	}
	agent := as(&authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: agents.Items[0].Name})
	ctx := w.Context()
	w.Add(w, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "elsewhere"}})
	pod := harness.Pod("default", "elsewhere")
	pod.Spec.NodeName, pod.Spec.TerminationGracePeriodSeconds = "elsewhere", new(int64(0))
	w.Add(w, pod)
	theirs, forged, sticky := lab.PodVM(pod), lab.PodVM(pod), lab.PodVM(pod)
	forged.Spec.NodeName, sticky.Spec.NodeName, sticky.Finalizers = nodeName, nodeName, []string{"example.com/keep"}
	w.must(w.Create(ctx, theirs))
	report := client.RawPatch("application/merge-patch+json", []byte(`{"metadata":{"annotations":{"a":"b"}}}`))
	for _, err := range []error{
		agent.Create(ctx, lab.PodVM(pod)),
		agent.Patch(ctx, theirs, report),
		agent.Delete(ctx, theirs),
		as(nil).Create(ctx, forged.DeepCopy()),
	} {
		w.refused(err, "only the records of its own node")
	}
	w.refused(agent.Create(ctx, sticky), "may not change what keeps a record")
	for _, err := range []error{
		agent.Get(ctx, client.ObjectKey{Namespace: "narthex-secrets", Name: "hypervisor"}, &corev1.Secret{}),
		agent.List(ctx, &corev1.SecretList{}, client.InNamespace("default")),
		agent.Status().Update(ctx, theirs),
		agent.Delete(ctx, pod),
	} {
		w.must(harness.Expect(apierrors.IsForbidden(err), err))
	}
	// A record in its own node's name, for another node's pod, is stored and comes to nothing.
	w.must(agent.Create(ctx, forged))
	harness.Eventually(w, "the refusal", func() error {
		w.Reload(w, forged)
		return harness.Expect(forged.Status.Phase == v1alpha1.VMFailed &&
			strings.Contains(forged.Status.Message, "not bound to the node"), forged.Status)
	})
	w.must(w.Delete(ctx, pod))
}
