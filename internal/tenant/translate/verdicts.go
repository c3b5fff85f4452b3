package translate

import (
	"errors"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// verdict is what becomes of one field on the way down. A field without one is refused.
type verdict int

const (
	refused verdict = iota
	copied
	cleared
	// translated is copied, and then rewritten or checked by name.
	translated
)

func fields(byVerdict map[verdict]string) map[string]verdict {
	byName := map[string]verdict{}
	for v, names := range byVerdict {
		for name := range strings.FieldsSeq(names) {
			byName[name] = v
		}
	}
	return byName
}

// The security contexts, ports, probes and hooks are copied only if they meet the baseline level.
var verdicts = map[reflect.Type]map[string]verdict{
	reflect.TypeFor[corev1.PodSpec](): fields(map[verdict]string{
		copied: "RestartPolicy ActiveDeadlineSeconds NodeSelector ShareProcessNamespace SecurityContext Hostname OS HostUsers Resources HostnameOverride",
		translated: `Volumes InitContainers Containers TerminationGracePeriodSeconds DNSPolicy DNSConfig ServiceAccountName AutomountServiceAccountToken
			ImagePullSecrets Affinity Tolerations HostAliases PriorityClassName ReadinessGates RuntimeClassName EnableServiceLinks TopologySpreadConstraints`,
		cleared: "EphemeralContainers DeprecatedServiceAccount SchedulerName Priority PreemptionPolicy Overhead Subdomain SetHostnameAsFQDN SchedulingGates",
		refused: "NodeName HostNetwork HostPID HostIPC ResourceClaims SchedulingGroup EvictionResponders",
	}),
	reflect.TypeFor[corev1.Container](): fields(map[verdict]string{
		copied: `Name Image Command Args WorkingDir Ports Resources ResizePolicy RestartPolicy RestartPolicyRules LivenessProbe ReadinessProbe StartupProbe
			Lifecycle TerminationMessagePath TerminationMessagePolicy ImagePullPolicy SecurityContext Stdin StdinOnce TTY`,
		translated: "EnvFrom Env VolumeMounts VolumeDevices",
	}),
	reflect.TypeFor[corev1.VolumeSource](): fields(map[verdict]string{
		copied:     "EmptyDir Image",
		translated: "Secret ConfigMap DownwardAPI Projected PersistentVolumeClaim Ephemeral",
		refused: `HostPath GCEPersistentDisk AWSElasticBlockStore GitRepo NFS ISCSI Glusterfs RBD FlexVolume Cinder CephFS Flocker FC AzureFile
			VsphereVolume Quobyte AzureDisk PhotonPersistentDisk PortworxVolume ScaleIO StorageOS CSI`,
	}),
	reflect.TypeFor[corev1.VolumeProjection](): fields(map[verdict]string{
		translated: "Secret DownwardAPI ConfigMap ServiceAccountToken", refused: "ClusterTrustBundle PodCertificate",
	}),
	reflect.TypeFor[corev1.EnvVarSource](): fields(map[verdict]string{
		translated: "FieldRef ResourceFieldRef ConfigMapKeyRef SecretKeyRef FileKeyRef",
	}),
	reflect.TypeFor[corev1.EnvFromSource](): fields(map[verdict]string{copied: "Prefix", translated: "ConfigMapRef SecretRef"}),
}

// judge clears and refuses the fields of one struct.
func judge[T any](at *field.Path, value *T) error {
	var errs []error
	for f, v := range reflect.ValueOf(value).Elem().Fields() {
		switch verdict := verdicts[reflect.TypeFor[T]()][f.Name]; {
		case verdict == cleared:
			v.SetZero()
		case verdict == refused && !v.IsZero():
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			errs = append(errs, refuse("%s is not allowed", at.Child(name)))
		}
	}
	return errors.Join(errs...)
}
