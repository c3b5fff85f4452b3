package poddefault

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// TokenVolume is the volume that ServiceAccount admission adds.
func TokenVolume(name string) corev1.Volume {
	return corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token", ExpirationSeconds: new(int64(3607))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: "kube-root-ca.crt"},
				Items:                []corev1.KeyToPath{{Key: "ca.crt", Path: "ca.crt"}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				{Path: "namespace", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}},
			}}},
		},
	}}}
}

// SampleTokenName is a placeholder for the random name of that volume.
const SampleTokenName = TokenVolumePrefix + "xxxxx"

func mountToken(spec *corev1.PodSpec) {
	name, mounted := SampleTokenName, false
	// The server reuses any volume whose name has the prefix.
	given := slices.IndexFunc(spec.Volumes, IsTokenVolume)
	if given >= 0 {
		name = spec.Volumes[given].Name
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			c := &containers[i]
			if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == TokenMountPath }) {
				c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: TokenMountPath, ReadOnly: true})
				mounted = true
			}
		}
	}
	if mounted && given < 0 {
		spec.Volumes = append(spec.Volumes, TokenVolume(name))
	}
}

// IsTokenVolume reports whether v is named like the token's volume.
func IsTokenVolume(v corev1.Volume) bool { return strings.HasPrefix(v.Name, TokenVolumePrefix) }

// UsesToken reports whether the kubelet must get a token before the pod starts.
func UsesToken(spec *corev1.PodSpec) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool {
		return v.Projected != nil &&
			slices.ContainsFunc(v.Projected.Sources, func(s corev1.VolumeProjection) bool { return s.ServiceAccountToken != nil })
	})
}
