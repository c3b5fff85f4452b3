package translate

import (
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/poddefault"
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
	generated := p.serviceVariables()
	for _, v := range c.Env {
		delete(generated, v.Name)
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
	// They go first, so that the tenant's own entries can refer to them.
	first := make([]corev1.EnvVar, 0, len(generated)+len(c.Env))
	for _, name := range slices.Sorted(maps.Keys(generated)) {
		first = append(first, corev1.EnvVar{Name: name, Value: generated[name]})
	}
	c.Env = append(first, c.Env...)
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

// serviceVariables always has the API server's, which the host's kubelet would otherwise set to the host's.
func (p *podTranslation) serviceVariables() map[string]string {
	variables := map[string]string{}
	if links := p.source.Spec.EnableServiceLinks; links == nil || *links {
		for _, service := range p.Surroundings.Services {
			if p.routes(service) && len(service.Spec.Ports) > 0 {
				addLinks(variables, service.Name, service.Spec.ClusterIP, service.Spec.Ports)
			}
		}
	}
	address, port := p.apiAddress()
	addLinks(variables, "kubernetes", address, []corev1.ServicePort{{Name: "https", Protocol: corev1.ProtocolTCP, Port: port}})
	const hostsOwn = "KUBERNETES_PORT_443_TCP"
	variables[hostsOwn], variables[hostsOwn+"_ADDR"] = variables["KUBERNETES_PORT"], address
	variables[hostsOwn+"_PORT"], variables[hostsOwn+"_PROTO"] = variables["KUBERNETES_SERVICE_PORT"], "tcp"
	return variables
}

// apiAddress prefers the cluster IP, which an API server's certificate always covers.
func (p *podTranslation) apiAddress() (ip string, port int32) {
	if p.routes(p.API) && len(p.API.Spec.Ports) > 0 && !p.APIServer.Addr().IsLoopback() {
		return p.API.Spec.ClusterIP, p.API.Spec.Ports[0].Port
	}
	return p.APIServer.Addr().String(), int32(p.APIServer.Port())
}

func addLinks(variables map[string]string, service, ip string, ports []corev1.ServicePort) {
	shout := func(name string) string { return strings.ToUpper(strings.ReplaceAll(name, "-", "_")) }
	prefix := shout(service)
	for i, port := range ports {
		number, protocol := strconv.Itoa(int(port.Port)), strings.ToLower(string(port.Protocol))
		url, link := protocol+"://"+net.JoinHostPort(ip, number), prefix+"_PORT_"+number+"_"+shout(protocol)
		if i == 0 {
			variables[prefix+"_SERVICE_HOST"] = ip
			variables[prefix+"_SERVICE_PORT"] = number
			variables[prefix+"_PORT"] = url
		}
		if port.Name != "" {
			variables[prefix+"_SERVICE_PORT_"+shout(port.Name)] = number
		}
		variables[link] = url
		variables[link+"_PROTO"] = protocol
		variables[link+"_PORT"] = number
		variables[link+"_ADDR"] = ip
	}
}
