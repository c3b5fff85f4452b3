package translate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
)

const downwardPrefix = "tenant.narthex.dev/field-"

func (p *podTranslation) environment(at *field.Path, c *corev1.Container) {
	for i := range c.EnvFrom {
		from := &c.EnvFrom[i]
		p.check(judge(at.Child("envFrom"), from))
		if from.ConfigMapRef != nil {
			p.refer(ConfigMap, &from.ConfigMapRef.Name, from.ConfigMapRef.Optional)
		}
		if from.SecretRef != nil {
			p.refer(Secret, &from.SecretRef.Name, from.SecretRef.Optional)
		}
	}
	p.linkServices(c)
	for _, v := range c.Env {
		from := v.ValueFrom
		if from == nil {
			continue
		}
		p.check(judge(at.Child("env").Key(v.Name), from))
		p.downward(at, from.FieldRef, from.ResourceFieldRef)
		if from.ConfigMapKeyRef != nil {
			p.refer(ConfigMap, &from.ConfigMapKeyRef.Name, from.ConfigMapKeyRef.Optional)
		}
		if from.SecretKeyRef != nil {
			p.refer(Secret, &from.SecretKeyRef.Name, from.SecretKeyRef.Optional)
		}
		if from.FileKeyRef != nil {
			p.ownVolume(at, from.FileKeyRef.VolumeName)
		}
	}
}

// downward points a reference at an annotation that holds the tenant's own value. Even
// an ordinary key goes that way, since a policy or a host webhook may write it too.
func (p *podTranslation) downward(at *field.Path, ref *corev1.ObjectFieldSelector, resource *corev1.ResourceFieldSelector) {
	if resource != nil && resource.ContainerName != "" && !HasContainer(p.source, resource.ContainerName) {
		p.check(refuse("%s: the pod has no container %q", at, resource.ContainerName))
	}
	if ref == nil {
		return
	}
	name, key, single := strings.Cut(strings.TrimSuffix(ref.FieldPath, "']"), "['")
	var value string
	switch whole := map[string]map[string]string{
		"metadata.labels": p.source.Labels, "metadata.annotations": p.source.Annotations,
	}[name]; name {
	case "metadata.name", "spec.nodeName", "status.podIP", "status.podIPs", "status.hostIP", "status.hostIPs":
		return
	case "metadata.namespace":
		value = p.source.Namespace
	case "metadata.uid":
		value = string(p.source.UID)
	case "spec.serviceAccountName":
		value = poddefault.ServiceAccount(p.source)
	case "metadata.labels", "metadata.annotations":
		value = whole[key]
		if !single {
			var lines []string
			for _, key := range slices.Sorted(maps.Keys(whole)) {
				lines = append(lines, fmt.Sprintf("%s=%q", key, whole[key]))
			}
			value = strings.Join(lines, "\n")
		}
	default:
		p.check(refuse("%s: the field %s is not available", at, ref.FieldPath))
	}
	annotation := downwardPrefix + hash(ref.FieldPath)
	p.out.Annotations[annotation], ref.FieldPath = value, "metadata.annotations['"+annotation+"']"
}
