// Package poddefault reproduces the defaults and admission plugins with which the API server
// completes a pod. The server's code for that is in k8s.io/kubernetes, which is not a library,
// so an integration test compares this package with a real server.
package poddefault

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	// TokenVolumePrefix starts the name of the service account token's volume.
	TokenVolumePrefix = "kube-api-access-"
	// TokenMountPath is where that volume is mounted in every container.
	TokenMountPath = "/var/run/secrets/kubernetes.io/serviceaccount"
)

// Apply fills in the defaults that depend on nothing but the pod itself.
func Apply(pod *corev1.Pod) {
	spec := &pod.Spec
	fill(&spec.DNSPolicy, corev1.DNSClusterFirst)
	fill(&spec.RestartPolicy, corev1.RestartPolicyAlways)
	fill(&spec.SchedulerName, corev1.DefaultSchedulerName)
	fill(&spec.SecurityContext, &corev1.PodSecurityContext{})
	fill(&spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	fill(&spec.EnableServiceLinks, new(corev1.DefaultEnableServiceLinks))
	spec.ServiceAccountName = ServiceAccount(pod)
	spec.DeprecatedServiceAccount = spec.ServiceAccountName
	for i := range spec.InitContainers {
		container(&spec.InitContainers[i], spec.HostNetwork)
	}
	for i := range spec.Containers {
		container(&spec.Containers[i], spec.HostNetwork)
	}
	for i := range spec.EphemeralContainers {
		container((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon), false)
	}
	for i := range spec.Volumes {
		volume(&spec.Volumes[i].VolumeSource)
	}
	podResources(pod)
}

// ServiceAccount returns the account that pod runs as.
func ServiceAccount(pod *corev1.Pod) string {
	name := pod.Spec.ServiceAccountName
	fill(&name, pod.Spec.DeprecatedServiceAccount)
	fill(&name, "default")
	return name
}

// IsTokenMount reports whether mount is the one that ServiceAccount admission adds.
func IsTokenMount(mount corev1.VolumeMount) bool {
	return strings.HasPrefix(mount.Name, TokenVolumePrefix) && mount.MountPath == TokenMountPath &&
		mount.ReadOnly && mount.SubPath == "" && mount.SubPathExpr == "" && mount.MountPropagation == nil
}

// IsNodeFailureToleration reports whether t is of the kind that the server gives
// every pod, to keep it on a failed node for a while.
func IsNodeFailureToleration(t corev1.Toleration) bool {
	return (t.Key == corev1.TaintNodeNotReady || t.Key == corev1.TaintNodeUnreachable) &&
		t.Effect == corev1.TaintEffectNoExecute
}

func container(c *corev1.Container, hostNetwork bool) {
	fill(&c.ImagePullPolicy, pullPolicy(c.Image))
	fill(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	fill(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	for i := range c.Ports {
		fill(&c.Ports[i].Protocol, corev1.ProtocolTCP)
		if hostNetwork {
			fill(&c.Ports[i].HostPort, c.Ports[i].ContainerPort)
		}
	}
	for i := range c.Env {
		EnvVar(&c.Env[i])
	}
	resources(&c.Resources)
	probe(c.LivenessProbe)
	probe(c.ReadinessProbe)
	probe(c.StartupProbe)
	if c.Lifecycle != nil {
		for _, handler := range []*corev1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			if handler != nil {
				httpGet(handler.HTTPGet)
			}
		}
	}
}

// EnvVar fills in the defaults of one variable.
func EnvVar(v *corev1.EnvVar) {
	if from := v.ValueFrom; from != nil {
		fieldRef(from.FieldRef)
		if from.FileKeyRef != nil {
			fill(&from.FileKeyRef.Optional, new(false))
		}
	}
}

func resources(r *corev1.ResourceRequirements) {
	for name, limit := range r.Limits {
		if _, stated := r.Requests[name]; !stated {
			if r.Requests == nil {
				r.Requests = corev1.ResourceList{}
			}
			r.Requests[name] = limit.DeepCopy()
		}
	}
	for _, list := range []corev1.ResourceList{r.Requests, r.Limits} {
		for name, quantity := range list {
			quantity.RoundUp(resource.Milli)
			list[name] = quantity
		}
	}
}

func pullPolicy(image string) corev1.PullPolicy {
	name, _, pinned := strings.Cut(image, "@")
	_, tag, tagged := strings.Cut(name[strings.LastIndexByte(name, '/')+1:], ":")
	if tag == "latest" || !tagged && !pinned && image != "" {
		return corev1.PullAlways
	}
	return corev1.PullIfNotPresent
}

func probe(p *corev1.Probe) {
	if p == nil {
		return
	}
	fill(&p.TimeoutSeconds, 1)
	fill(&p.PeriodSeconds, 10)
	fill(&p.SuccessThreshold, 1)
	fill(&p.FailureThreshold, 3)
	httpGet(p.HTTPGet)
	if p.GRPC != nil {
		fill(&p.GRPC.Service, new(""))
	}
}

func httpGet(action *corev1.HTTPGetAction) {
	if action != nil {
		fill(&action.Path, "/")
		fill(&action.Scheme, corev1.URISchemeHTTP)
	}
}

func fieldRef(ref *corev1.ObjectFieldSelector) {
	if ref != nil {
		fill(&ref.APIVersion, "v1")
	}
}

func fill[T comparable](field *T, value T) {
	var unset T
	if *field == unset {
		*field = value
	}
}
