package lockout

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/seal"
	"github.com/narthex-dev/narthex/plugin"
)

// restarts reports whether w is meant to have pods after a loss. A Job is not.
func (w *workload) restarts() bool { return w.kind.Group != "batch" && w.replicas > 0 }

// sealable returns w with the objects from which the API server fills in its pods.
func (c *Cluster) sealable(w *workload) seal.Workload {
	spec := &w.template.Spec
	around := poddefault.Inputs{
		LimitRanges: inOrder(c.limitRanges[w.Namespace]),
		Account:     c.accounts[Ref{"ServiceAccount", w.Namespace, poddefault.ServiceAccount(w.asPod())}],
		Priority:    c.priorities[Ref{Kind: "PriorityClass", Name: spec.PriorityClassName}],
		Runtime:     c.runtimes[Ref{Kind: "RuntimeClass", Name: ptr.Deref(spec.RuntimeClassName, "")}],
	}
	for _, class := range c.priorities {
		// Of several defaults the server takes the lowest.
		if spec.PriorityClassName == "" && class.GlobalDefault && (around.Priority == nil || class.Value < around.Priority.Value) {
			around.Priority = class
		}
	}
	return seal.Workload{
		Kind:         w.Kind,
		Namespace:    w.Namespace,
		Name:         w.Name,
		Template:     w.template,
		ServiceName:  w.serviceName,
		Claims:       w.claims,
		Surroundings: around,
	}
}

// finalName is the pod's name once the mutating webhooks have run.
func finalName(pod *corev1.Pod) string { return cmp.Or(pod.Name, pod.GenerateName+"xxxxx") }

func (w *workload) asPod() *corev1.Pod { return &corev1.Pod{Spec: w.template.Spec} }

// mentions reports whether a command, argument or variable of w contains text.
func (w *workload) mentions(text string) bool {
	has := func(s string) bool { return strings.Contains(s, text) }
	for _, c := range plugin.Containers(w.asPod()) {
		if slices.ContainsFunc(c.Command, has) || slices.ContainsFunc(c.Args, has) ||
			slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return has(v.Value) }) {
			return true
		}
	}
	return false
}

// installsCNI recognises a network plugin by what it does: it writes to every node's CNI folders.
func (w *workload) installsCNI() bool {
	if w.Kind != "DaemonSet" {
		return false
	}
	for _, v := range w.template.Spec.Volumes {
		if v.HostPath == nil || !strings.Contains(v.HostPath.Path, "cni/net.d") && !strings.Contains(v.HostPath.Path, "cni/bin") {
			continue
		}
		for _, c := range plugin.Containers(w.asPod()) {
			if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name && !m.ReadOnly }) {
				return true
			}
		}
	}
	return false
}

// isComponent recognises a part of Kubernetes itself by its conventional name.
func (w *workload) isComponent(name string) bool {
	return w.Name == name || w.template.Labels["k8s-app"] == name || w.template.Labels["component"] == name
}

// secrets lists the Secrets without which w's pods do not start.
func (w *workload) secrets() (names []string) {
	for _, v := range w.template.Spec.Volumes {
		if v.Secret != nil && !ptr.Deref(v.Secret.Optional, false) {
			names = append(names, v.Secret.SecretName)
		}
	}
	return names
}

func tolerates(spec *corev1.PodSpec, taint corev1.Taint) bool {
	return slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, true) })
}
