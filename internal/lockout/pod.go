package lockout

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/poddefault"
	"github.com/narthex-dev/narthex/plugin"
)

const someHash = "5d4f6c7b8"

// restarts reports whether w is meant to have pods after a loss. A Job is not.
func (w *workload) restarts() bool { return w.kind.Group != "batch" && w.replicas > 0 }

// pod returns w's pod as a mutating webhook gets it, and the controller that creates it.
func (w *workload) pod() (pod *corev1.Pod, creator string) {
	template := w.template.DeepCopy()
	pod = &corev1.Pod{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, GenerateName: w.Name + "-", Annotations: template.Annotations}}
	owner := metav1.OwnerReference{APIVersion: "apps/v1", Kind: w.Kind, Name: w.Name, UID: "uid", Controller: new(true), BlockOwnerDeletion: new(true)}
	var added labels.Set
	switch w.Kind {
	case "Deployment":
		owner.Kind, owner.Name = "ReplicaSet", w.Name+"-"+someHash
		creator, pod.GenerateName, added = "replicaset-controller", owner.Name+"-", labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: someHash}
	case "DaemonSet":
		creator, added = "daemon-set-controller", labels.Set{appsv1.ControllerRevisionHashLabelKey: someHash, "pod-template-generation": "1"}
	case "StatefulSet":
		creator, pod.Name, pod.Spec.Hostname = "statefulset-controller", w.Name+"-0", w.Name+"-0"
		added = labels.Set{appsv1.ControllerRevisionHashLabelKey: w.Name + "-" + someHash, appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: "0"}
	case "ReplicationController":
		creator, owner.APIVersion = "replication-controller", "v1"
	default:
		creator = "replicaset-controller"
	}
	pod.Labels, pod.OwnerReferences = labels.Merge(template.Labels, added), []metav1.OwnerReference{owner}
	poddefault.Apply(pod)
	poddefault.Admit(pod)
	return pod, creator
}

// finalName is the pod's name once the mutating webhooks have run.
func finalName(pod *corev1.Pod) string { return cmp.Or(pod.Name, pod.GenerateName+"xxxxx") }

func usesToken(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil && slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.ServiceAccountToken != nil })
	})
}

func (w *workload) asPod() *corev1.Pod { return &corev1.Pod{Spec: w.template.Spec} }

// mentions reports whether a command, argument or variable of w contains text.
func (w *workload) mentions(text string) bool {
	has := func(s string) bool { return strings.Contains(s, text) }
	for _, c := range plugin.Containers(w.asPod()) {
		if slices.ContainsFunc(c.Command, has) || slices.ContainsFunc(c.Args, has) || slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return has(v.Value) }) {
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
