package peerpods

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestNoPeerPodWritesToACopyOfAVolume(t *testing.T) {
	const (
		volumes = "volumes: [{name: data, hostPath: {path: /data}}, {name: scratch, emptyDir: {}}]"
		mount   = "containers: [{name: app, image: example.com/app:1, volumeMounts: [{name: data, mountPath: /data, readOnly: %t}]}]"
		why     = "never written back"
	)
	f := newFixture(t)
	f.Add(t, &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: f.name}, Handler: "h"})
	unadmitted := f.run("unadmitted", volumes, fmt.Sprintf(mount, false))
	cloud := f.addCloudPool("limits: {total: 2}")
	harness.Contains(t, fmt.Sprint(f.Create(t.Context(), f.pod("writer", volumes, fmt.Sprintf(mount, false)))), "volumeMounts[/data]", why)
	f.awaitPhase(f.request(unadmitted), v1alpha1.VMFailed, why)

	reader := f.run("reader", volumes, fmt.Sprintf(mount, true))
	f.boot(reader)
	debug := func(mounts ...corev1.VolumeMount) error {
		f.Reload(t, reader)
		pod := reader.DeepCopy()
		pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{
			EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "example.com/debug:1", VolumeMounts: mounts},
		}}
		return f.SubResource("ephemeralcontainers").Update(t.Context(), pod)
	}
	harness.Contains(t, fmt.Sprint(debug(corev1.VolumeMount{Name: "data", MountPath: "/data"})), why)
	f.must(debug(corev1.VolumeMount{Name: "data", MountPath: "/data", ReadOnly: true}, corev1.VolumeMount{Name: "scratch", MountPath: "/s"}))
	f.wantOneAtATime(cloud, 1)
}
