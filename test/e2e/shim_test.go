//go:build e2e && linux

package e2e

import (
	"errors"
	"io"
	"net"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/narthex-dev/narthex/test/harness"
)

// shimVariable is the absolute path of Kata's Go shim, which the project does not ship or build.
const shimVariable = "NARTHEX_KATA_SHIM"

const kataConfig = `[hypervisor.remote]
remote_hypervisor_socket = "` + hypervisorSocket + `"
remote_hypervisor_timeout = 600
enable_annotations = ["default_memory", "default_vcpus", "cc_init_data"]
disable_selinux = true
disable_guest_selinux = true
[agent.kata]
[runtime]
internetworking_model = "none"
disable_new_netns = true
create_container_timeout = 60
disable_guest_seccomp = true
static_sandbox_resource_mgmt = true
sandbox_cgroup_only = true
experimental_force_guest_pull = true
`

// runRealShim gets as far as the guest can go: it reports containers as running, and runs none.
func (w worker) runRealShim() {
	if os.Getenv(shimVariable) == "" {
		w.Skip(shimVariable + " is not set")
	}
	write(w, "kata.toml", kataConfig)
	w.must(os.Symlink(os.Getenv(shimVariable), workDir("bin", "containerd-shim-kata-v2")))
	// The shim does not start without a syslog.
	syslog, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "/run/syslog"})
	log, logErr := os.Create(write(w, "logs/shim", ""))
	w.must(errors.Join(err, logErr))
	go io.Copy(log, syslog) //nolint:errcheck // it ends with the tests
	w.addPool("kata", "kata-remote", 1)
	pod := shellPod("default", "kata", "sleep inf")
	pod.Spec.RuntimeClassName = new("kata")
	pod.Annotations = map[string]string{kata + "cc_init_data": encoded(w, initdata)}
	w.Add(w, pod)
	defer func() { w.Log(harness.Run(w, "kubectl", "get", "events", "--field-selector=involvedObject.name=kata")) }()
	w.awaitPod(pod, corev1.PodRunning)
	w.crashAgent()
	w.replaceAgent()
	harness.Contains(w, w.fetch(pod, "initdata.toml"), initdata)
	w.Reload(w, pod)
	if status := pod.Status.ContainerStatuses[0]; status.State.Running == nil || status.RestartCount > 0 {
		w.Errorf("the container is %+v", status)
	}
	harness.Run(w, "kubectl", "delete", "pod", "kata", "--timeout=1m")
}
