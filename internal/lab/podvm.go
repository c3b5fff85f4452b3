package lab

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// PodVM returns the request that a node's agent would make for a new sandbox of a bound pod.
func PodVM(pod *corev1.Pod) *v1alpha1.PodVM {
	sandbox := rand.String(64)
	return &v1alpha1.PodVM{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.PodVMName(pod.UID, sandbox)}, Spec: v1alpha1.PodVMSpec{
		Pod:         v1alpha1.PodRef{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		SandboxID:   sandbox,
		NodeName:    pod.Spec.NodeName,
		RequestedAt: metav1.NowMicro(),
	}}
}
