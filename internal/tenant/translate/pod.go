package translate

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	podsecurity "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/plugin"
)

const defaultMaxGraceSeconds = 300

var (
	specPath = field.NewPath("spec")
	baseline = sync.OnceValues(func() (policy.Evaluator, error) { return policy.NewEvaluator(policy.DefaultChecks(), nil) })
)

// Surroundings are the tenant's other objects that go into a pod.
type Surroundings struct {
	// API and DNS are default/kubernetes and kube-system/kube-dns, or nil.
	API, DNS   *corev1.Service
	Namespaces []*corev1.Namespace
}

// Pod is a tenant's pod as the chain gets it, and what must be on the host before it.
type Pod struct {
	*corev1.Pod
	References []Reference
	Tokens     []Token
	Warnings   []Warning
}

// Warning is an event for the tenant, about something that its pod does not get as written.
type Warning struct{ Reason, Message string }

// podTranslation gathers refusals, so that the tenant hears of them all at once.
type podTranslation struct {
	*Tenant
	Surroundings
	source *corev1.Pod
	out    Pod
	errs   []error
	// referred has the same entries as out.References.
	referred sets.Set[Reference]
}

func (p *podTranslation) check(err error) { p.errs = append(p.errs, err) }

func (t *Tenant) begin(source *corev1.Pod, around Surroundings) *podTranslation {
	return &podTranslation{
		Tenant:       t,
		Surroundings: around,
		source:       source,
		referred:     sets.New[Reference](),
		out:          Pod{Pod: &corev1.Pod{ObjectMeta: t.Stamped(source), Spec: *source.Spec.DeepCopy()}},
	}
}

// Pod translates a new pod. With an error, the result still lists the references and tokens.
func (t *Tenant) Pod(source *corev1.Pod, around Surroundings) (Pod, error) {
	p := t.begin(source, around)
	host, spec := p.out.Pod, &p.out.Spec
	t.copyDown(host.Labels, source.Labels)
	t.copyDown(host.Annotations, source.Annotations)
	p.check(judge(specPath, spec))
	p.contents()
	spec.ServiceAccountName = ServiceAccount
	spec.AutomountServiceAccountToken = new(false)
	spec.EnableServiceLinks = new(false)
	spec.TerminationGracePeriodSeconds = new(t.Grace(ptr.Deref(spec.TerminationGracePeriodSeconds,
		corev1.DefaultTerminationGracePeriodSeconds)))
	spec.ReadinessGates = slices.DeleteFunc(spec.ReadinessGates, func(g corev1.PodReadinessGate) bool {
		return !t.ownsCondition(g.ConditionType)
	})
	spec.Tolerations = t.Tolerations(spec.Tolerations)
	if !slices.Contains(t.Spec.Allow.PriorityClasses, spec.PriorityClassName) || strings.HasPrefix(spec.PriorityClassName, "system-") {
		spec.PriorityClassName = ""
	}
	if !slices.Contains(t.Spec.Allow.RuntimeClasses, ptr.Deref(spec.RuntimeClassName, "")) {
		spec.RuntimeClassName = nil // Sound refuses the pod unless a policy gives it one
	}
	p.names()
	p.placement()
	poddefault.Apply(host)
	p.check(meetsBaseline(host))
	return p.out, errors.Join(p.errs...)
}

// contents translates all that can refer to another object.
func (p *podTranslation) contents() {
	spec := &p.out.Spec
	for at, c := range plugin.Containers(p.out.Pod) {
		p.container(at, c)
	}
	for i := range spec.Volumes {
		p.volume(&spec.Volumes[i])
	}
	for i := range spec.ImagePullSecrets {
		p.refer(Secret, &spec.ImagePullSecrets[i].Name, new(true))
	}
}

// EphemeralContainer translates one that has been added to source.
func (t *Tenant) EphemeralContainer(source *corev1.Pod, added corev1.EphemeralContainer, around Surroundings) (Pod, error) {
	p := t.begin(source, around)
	p.out.Spec = corev1.PodSpec{EphemeralContainers: []corev1.EphemeralContainer{*added.DeepCopy()}}
	p.contents()
	if added.TargetContainerName != "" && !HasContainer(source, added.TargetContainerName) {
		p.check(refuse("the pod has no container %q", added.TargetContainerName))
	}
	p.check(meetsBaseline(p.out.Pod))
	return p.out, errors.Join(p.errs...)
}

// HasContainer reports whether pod has a container of that name, in any of its lists.
func HasContainer(pod *corev1.Pod, name string) bool { return containerNamed(pod, name) != nil }

func containerNamed(pod *corev1.Pod, name string) *corev1.Container {
	for _, c := range plugin.Containers(pod) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

func meetsBaseline(pod *corev1.Pod) error {
	evaluator, err := baseline()
	if err != nil {
		return err
	}
	level := podsecurity.LevelVersion{Level: podsecurity.LevelBaseline, Version: podsecurity.LatestVersion()}
	if result := policy.AggregateCheckResults(evaluator.EvaluatePod(level, &pod.ObjectMeta, &pod.Spec)); !result.Allowed {
		return refuse("not allowed: %s", result.ForbiddenDetail())
	}
	return nil
}

// Grace keeps a tenant from holding up a drain.
func (t *Tenant) Grace(seconds int64) int64 {
	return min(max(seconds, 1), cmp.Or(t.Spec.Allow.MaxGraceSeconds, defaultMaxGraceSeconds))
}

// Tolerations returns those that go down. The host adds its own for failed nodes.
func (t *Tenant) Tolerations(all []corev1.Toleration) []corev1.Toleration {
	return slices.DeleteFunc(slices.Clone(all), func(each corev1.Toleration) bool {
		return each.Key == "" || !slices.Contains(t.Spec.Allow.TolerationKeys, each.Key)
	})
}

func (p *podTranslation) reserved(at *field.Path, name string) {
	if strings.HasPrefix(name, ReservedPrefix) {
		p.check(refuse("%s: names that start with %q are reserved", at, ReservedPrefix))
	}
}

// container does not count on the tenant's API server to have validated anything:
// a name that is not in the tenant's pod might be in the host's.
func (p *podTranslation) container(at *field.Path, c *corev1.Container) {
	p.check(judge(at, c))
	p.reserved(at, c.Name)
	for _, mount := range c.VolumeMounts {
		p.ownVolume(at, mount.Name)
	}
	for _, device := range c.VolumeDevices {
		p.ownVolume(at, device.Name)
	}
	if len(c.Resources.Claims) > 0 {
		p.check(refuse("%s is not allowed", at.Child("resources", "claims")))
	}
	p.environment(at, c)
}

func (p *podTranslation) ownVolume(at *field.Path, name string) {
	if !slices.ContainsFunc(p.source.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }) {
		p.check(refuse("%s: the pod has no volume %q", at, name))
	}
}
