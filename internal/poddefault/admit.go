package poddefault

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const nodeFailureSeconds int64 = 300

// TokenVolume is the volume that ServiceAccount admission adds.
func TokenVolume(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"}, Items: []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}},
			}}},
		},
	}}}
}

// Admit adds what the default admission plugins give a new pod in a namespace
// with no LimitRange, whose service account and priority class change nothing.
func Admit(pod *corev1.Pod) {
	spec := &pod.Spec
	fill(&spec.Priority, new(int32(0)))
	fill(&spec.PreemptionPolicy, new(corev1.PreemptLowerPriority))
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}) {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
				Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(nodeFailureSeconds),
			})
		}
	}
	const name = TokenVolumePrefix + "xxxxx"
	mounted := false
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			if ptr.Deref(spec.AutomountServiceAccountToken, true) && !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == TokenMountPath }) {
				c.VolumeMounts, mounted = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: TokenMountPath, ReadOnly: true}), true
			}
		}
	}
	if mounted {
		spec.Volumes = append(spec.Volumes, TokenVolume(name))
	}
}
