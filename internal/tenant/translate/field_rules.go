package translate

import (
	"errors"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// fieldRule says what happens to a field when a pod is copied to the host. A field without a rule is refused.
type fieldRule int

const (
	refused fieldRule = iota
	copied
	cleared
	// translated fields are copied, and then rewritten or checked by code of their own.
	translated
)

func fields(byRule map[fieldRule]string) map[string]fieldRule {
	byName := map[string]fieldRule{}
	for rule, names := range byRule {
		for name := range strings.FieldsSeq(names) {
			byName[name] = rule
		}
	}
	return byName
}

// fieldRules has the rules of each struct. Copied fields, such as security contexts and ports, must still meet the baseline level.
var fieldRules = map[reflect.Type]map[string]fieldRule{
	reflect.TypeFor[corev1.PodSpec](): fields(map[fieldRule]string{
		copied: `RestartPolicy ActiveDeadlineSeconds NodeSelector ShareProcessNamespace SecurityContext Hostname OS HostUsers
			Resources HostnameOverride`,
		translated: `Volumes InitContainers Containers TerminationGracePeriodSeconds DNSPolicy DNSConfig ServiceAccountName
			AutomountServiceAccountToken ImagePullSecrets Affinity Tolerations HostAliases PriorityClassName ReadinessGates
			RuntimeClassName EnableServiceLinks TopologySpreadConstraints`,
		cleared: `EphemeralContainers DeprecatedServiceAccount SchedulerName Priority PreemptionPolicy Overhead Subdomain
			SetHostnameAsFQDN SchedulingGates`,
		refused: "NodeName HostNetwork HostPID HostIPC ResourceClaims SchedulingGroup EvictionResponders",
	}),
	reflect.TypeFor[corev1.Container](): fields(map[fieldRule]string{
		copied: `Name Image Command Args WorkingDir Ports Resources ResizePolicy RestartPolicy RestartPolicyRules LivenessProbe
			ReadinessProbe StartupProbe Lifecycle TerminationMessagePath TerminationMessagePolicy ImagePullPolicy
			SecurityContext Stdin StdinOnce TTY`,
		translated: "EnvFrom Env VolumeMounts VolumeDevices",
	}),
	reflect.TypeFor[corev1.VolumeSource](): fields(map[fieldRule]string{
		copied:     "EmptyDir Image",
		translated: "Secret ConfigMap DownwardAPI Projected PersistentVolumeClaim Ephemeral",
		refused: `HostPath GCEPersistentDisk AWSElasticBlockStore GitRepo NFS ISCSI Glusterfs RBD FlexVolume Cinder CephFS Flocker
			FC AzureFile VsphereVolume Quobyte AzureDisk PhotonPersistentDisk PortworxVolume ScaleIO StorageOS CSI`,
	}),
	reflect.TypeFor[corev1.VolumeProjection](): fields(map[fieldRule]string{
		translated: "Secret DownwardAPI ConfigMap ServiceAccountToken", refused: "ClusterTrustBundle PodCertificate",
	}),
	reflect.TypeFor[corev1.EnvVarSource](): fields(map[fieldRule]string{
		translated: "FieldRef ResourceFieldRef ConfigMapKeyRef SecretKeyRef FileKeyRef",
	}),
	reflect.TypeFor[corev1.EnvFromSource](): fields(map[fieldRule]string{copied: "Prefix", translated: "ConfigMapRef SecretRef"}),
}

// applyFieldRules clears the fields of a struct that are to be cleared, and returns a Refusal for each refused field that is set.
func applyFieldRules[T any](at *field.Path, value *T) error {
	var errs []error
	for f, v := range reflect.ValueOf(value).Elem().Fields() {
		switch rule := fieldRules[reflect.TypeFor[T]()][f.Name]; {
		case rule == cleared:
			v.SetZero()
		case rule == refused && !v.IsZero():
			name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
			errs = append(errs, refuse("%s is not allowed", at.Child(name)))
		}
	}
	return errors.Join(errs...)
}
