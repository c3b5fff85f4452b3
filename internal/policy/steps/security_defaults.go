package steps

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/plugin"
)

// securityDefaults fills in the security settings that a pod leaves unset. It
// overrides nothing; podSecurity is the step that refuses a bad choice.
type securityDefaults struct {
	Pod       *corev1.PodSecurityContext `json:"pod"`
	Container *corev1.SecurityContext    `json:"container"`
}

func (s *securityDefaults) Load(*field.Path) field.ErrorList {
	if s.Pod == nil && s.Container == nil {
		// What the restricted Pod Security level asks for.
		s.Pod = &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}
		s.Container = &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		}
	}
	ensure(&s.Pod)
	ensure(&s.Container)
	return nil
}

func (s *securityDefaults) Mutate(_ context.Context, _ *plugin.Request, pod *corev1.Pod) error {
	forPod, forContainers := s.Pod.DeepCopy(), s.Container.DeepCopy()
	if pod.Spec.OS != nil && pod.Spec.OS.Name == corev1.Windows {
		// The API server forbids every other field on Windows.
		forPod = &corev1.PodSecurityContext{RunAsNonRoot: forPod.RunAsNonRoot, WindowsOptions: forPod.WindowsOptions}
		forContainers = &corev1.SecurityContext{RunAsNonRoot: forContainers.RunAsNonRoot, WindowsOptions: forContainers.WindowsOptions}
	}
	root := rootContainers(pod)
	if len(root) > 0 && ptr.Deref(forPod.RunAsNonRoot, false) {
		// The kubelet would start no root container under the pod's setting, so each of the others gets its own.
		forPod.RunAsNonRoot, forContainers.RunAsNonRoot = nil, cmp.Or(forContainers.RunAsNonRoot, forPod.RunAsNonRoot)
	}
	fillUnset(&pod.Spec.SecurityContext, forPod)
	if shared := pod.Spec.SecurityContext; shared != nil {
		dropInherited(forContainers, shared)
	}
	for _, c := range plugin.Containers(pod) {
		defaults := forContainers.DeepCopy()
		if root[c.Name] && ptr.Deref(defaults.RunAsNonRoot, false) {
			defaults.RunAsNonRoot = nil
		}
		if own := c.SecurityContext; own != nil {
			if ptr.Deref(own.Privileged, false) || own.Capabilities != nil && slices.Contains(own.Capabilities.Add, "CAP_SYS_ADMIN") {
				defaults.AllowPrivilegeEscalation = nil // the API server refuses false beside either
			}
			if own.Capabilities != nil && defaults.Capabilities != nil && len(own.Capabilities.Drop) == 0 {
				own.Capabilities.Drop = defaults.Capabilities.Drop
			}
		}
		fillUnset(&c.SecurityContext, defaults)
	}
	return nil
}

const (
	windowsRoot = "containeradministrator"
	cannotStart = "runs as root, but runAsNonRoot is true, so it could never start; set runAsNonRoot to false in the container"
)

// rootContainers names the containers that state root as their user, or inherit it from the pod.
func rootContainers(pod *corev1.Pod) map[string]bool {
	root, shared := map[string]bool{}, cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	name := func(options *corev1.WindowsSecurityContextOptions) *string {
		return ptr.Deref(options, corev1.WindowsSecurityContextOptions{}).RunAsUserName
	}
	for _, c := range plugin.Containers(pod) {
		own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
		if ptr.Deref(cmp.Or(own.RunAsUser, shared.RunAsUser), -1) == 0 ||
			strings.EqualFold(ptr.Deref(cmp.Or(name(own.WindowsOptions), name(shared.WindowsOptions)), ""), windowsRoot) {
			root[c.Name] = true
		}
	}
	return root
}

// Check refuses a root container that is added after the pod got runAsNonRoot, by another webhook or for debugging.
// Mutate cannot tell whether the step or the author set runAsNonRoot, and so must not remove it.
func (s *securityDefaults) Check(_ context.Context, _ *plugin.Request, pod *corev1.Pod) error {
	if !ptr.Deref(s.Pod.RunAsNonRoot, false) {
		return nil
	}
	root, shared := rootContainers(pod), cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	var errs []error
	for at, c := range plugin.Containers(pod) {
		own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
		if root[c.Name] && ptr.Deref(cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot), false) {
			errs = append(errs, plugin.Refuse(at.Child("securityContext"), cannotStart))
		}
	}
	return errors.Join(errs...)
}

// dropInherited removes the container defaults that would mask a pod-level setting.
func dropInherited(defaults *corev1.SecurityContext, shared *corev1.PodSecurityContext) {
	for f, value := range reflect.ValueOf(defaults).Elem().Fields() {
		if inherited := reflect.ValueOf(shared).Elem().FieldByName(f.Name); inherited.IsValid() && !inherited.IsZero() {
			value.SetZero()
		}
	}
}

func fillUnset[T corev1.PodSecurityContext | corev1.SecurityContext](target **T, defaults *T) {
	for f, value := range reflect.ValueOf(defaults).Elem().Fields() {
		if value.IsZero() {
			continue
		}
		if own := reflect.ValueOf(ensure(target)).Elem().FieldByIndex(f.Index); own.IsZero() {
			own.Set(value)
		}
	}
}
