package steps

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"

	"github.com/narthex-dev/narthex/plugin"
)

// podSecurity checks a pod against a level of the Pod Security Standards.
type podSecurity struct {
	Level   string `json:"level"`
	Version string `json:"version"`

	standard api.LevelVersion
}

// checkedFields gives the field that each upstream check reads, since the checks' results do not name it.
var checkedFields = map[policy.CheckID]string{
	"allowPrivilegeEscalation":   "spec.containers[*].securityContext.allowPrivilegeEscalation",
	"appArmorProfile":            "spec.containers[*].securityContext.appArmorProfile",
	"capabilities_baseline":      "spec.containers[*].securityContext.capabilities",
	"capabilities_restricted":    "spec.containers[*].securityContext.capabilities",
	"hostNamespaces":             "spec",
	"hostPathVolumes":            "spec.volumes",
	"hostPorts":                  "spec.containers[*].ports",
	"hostProbesAndHostLifecycle": "spec.containers[*]",
	"privileged":                 "spec.containers[*].securityContext.privileged",
	"procMount":                  "spec.containers[*].securityContext.procMount",
	"procMount_restricted":       "spec.containers[*].securityContext.procMount",
	"restrictedVolumes":          "spec.volumes",
	"runAsNonRoot":               "spec.containers[*].securityContext.runAsNonRoot",
	"runAsUser":                  "spec.containers[*].securityContext.runAsUser",
	"seLinuxOptions":             "spec.containers[*].securityContext.seLinuxOptions",
	"seccompProfile_baseline":    "spec.containers[*].securityContext.seccompProfile",
	"seccompProfile_restricted":  "spec.containers[*].securityContext.seccompProfile",
	"sysctls":                    "spec.securityContext.sysctls",
	"windowsHostProcess":         "spec.containers[*].securityContext.windowsOptions.hostProcess",
}

// podSecurityEvaluator runs the upstream checks, and prefixes each result's reason with the check's field and a space.
var podSecurityEvaluator = sync.OnceValues(func() (policy.Evaluator, error) {
	checks := policy.DefaultChecks()
	for i, check := range checks {
		checks[i].Versions = slices.Clone(check.Versions)
		for v, version := range check.Versions {
			checks[i].Versions[v].CheckPod = func(meta *metav1.ObjectMeta, spec *corev1.PodSpec) policy.CheckResult {
				result := version.CheckPod(meta, spec)
				if !result.Allowed {
					result.ForbiddenReason = cmp.Or(checkedFields[check.ID], "spec") + " " + result.ForbiddenReason
				}
				return result
			}
		}
	}
	return policy.NewEvaluator(checks, nil)
})

func (s *podSecurity) Load(with *field.Path) field.ErrorList {
	var errs field.ErrorList
	var err error
	if s.standard.Level, err = api.ParseLevel(s.Level); err != nil {
		errs = append(errs, field.Invalid(with.Child("level"), s.Level, err.Error()))
	}
	if s.standard.Version, err = api.ParseVersion(cmp.Or(s.Version, api.VersionLatest)); err != nil {
		errs = append(errs, field.Invalid(with.Child("version"), s.Version, err.Error()))
	}
	return errs
}

func (s *podSecurity) Check(_ context.Context, _ *plugin.Request, pod *corev1.Pod) error {
	evaluator, err := podSecurityEvaluator()
	if err != nil {
		return err
	}
	var errs []error
	for _, result := range evaluator.EvaluatePod(s.standard, &pod.ObjectMeta, &pod.Spec) {
		if !result.Allowed {
			at, reason, _ := strings.Cut(result.ForbiddenReason, " ")
			errs = append(errs, &plugin.Refusal{
				Field: at, Message: "violates " + s.standard.String() + ": " + reason + " (" + result.ForbiddenDetail + ")",
			})
		}
	}
	return errors.Join(errs...)
}
