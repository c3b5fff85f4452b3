package integration

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/test/harness"
)

// These are the mistakes that pod mutators are known for. Two more need a real
// kubelet and are among the end-to-end tests: a Job that must complete, and
// nodeName on the wrong node.

const (
	sidecarStep = "{uses: sidecar, with: {container: {name: proxy, image: 'example.com/proxy:1', resources: {requests: {cpu: 100m}}}}}"
	envStep     = "{uses: env, with: {vars: [{name: TZ, value: UTC}]}}"
	imagesStep  = "{uses: images, with: {allow: [example.com]}}"
)

var forcedEnv = []corev1.EnvVar{{Name: "TZ", Value: "UTC"}}

func want[T any](f *fixture, got, wanted T) {
	f.Helper()
	if diff := cmp.Diff(wanted, got); diff != "" {
		f.Errorf("(-want +got)\n%s", diff)
	}
}

// No API server sends a field that it does not know, so this calls the replica itself.
func TestANewerFieldStaysWithItsContainer(t *testing.T) {
	f := newFixture(t)
	f.enforce(envStep, sidecarStep)
	configurations, err := registration.Read(t.Context(), f)
	f.must(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(configurations.Trusted())
	const pod = `{"spec":{"initContainers":[{"name":"own","newer":1}],"containers":[{"name":"app","newer":2}]}}`
	var review admissionv1.AdmissionReview
	f.must(json.Unmarshal([]byte(fetch(t, &http.Client{
		Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
	},
		http.MethodPost, *configurations.Mutating.Webhooks[0].ClientConfig.URL,
		fmt.Sprintf(`{"request":{"resource":{"version":"v1","resource":"pods"},"operation":"CREATE","namespace":%q,"object":%s}}`,
			f.name, pod))), &review))
	patch, err := jsonpatch.DecodePatch(review.Response.Patch)
	f.must(err)
	patched, err := patch.Apply([]byte(pod))
	f.must(err)
	type container struct {
		Name  string
		Newer int
	}
	var got struct {
		Spec struct{ InitContainers, Containers []container }
	}
	f.must(json.Unmarshal(patched, &got))
	want(f, slices.Concat(got.Spec.InitContainers, got.Spec.Containers), []container{{"proxy", 0}, {"own", 1}, {"app", 2}})
}

func TestAPodOlderThanItsPolicyCanStillBeUpdatedAndFinalized(t *testing.T) {
	f := newFixture(t)
	pod := f.pod("old", "hostPID: true", "schedulerName: none")
	pod.Finalizers = []string{"example.com/hold"}
	f.must(f.Create(t.Context(), pod))
	spec := pod.Spec.DeepCopy()
	f.enforce(pinStep, sidecarStep, "{uses: podSecurity, with: {level: baseline}}")
	f.must(f.patch(pod, "", "metadata: {labels: {a: b}}"))
	f.must(f.Delete(t.Context(), pod))
	f.must(f.patch(pod, "", "metadata: {finalizers: null}"))
	want(f, &pod.Spec, spec)
}

func TestARemovedForcedLabelIsRestored(t *testing.T) {
	f := newFixture(t)
	f.enforce("{uses: metadata, with: {labels: {billed: 'true'}}}")
	pod := f.pod("p")
	f.must(f.Create(t.Context(), pod))
	f.must(f.patch(pod, "", "metadata: {labels: {billed: null, own: x}}"))
	want(f, pod.Labels, map[string]string{"billed": "true", "own": "x"})
}

func TestAdmittingAnAdmittedPodChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep, sidecarStep, envStep, "{uses: securityDefaults}", "{uses: tolerations, with: {add: [{key: k, operator: Exists}]}}")
	first := f.admit(f.pod("p", "initContainers: [{name: own, image: i}]"))
	want(f, f.admit(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: f.name, Name: "p"}, Spec: first.Spec}).Spec, first.Spec)
}

func TestAContainerThatALaterWebhookAddsIsCovered(t *testing.T) {
	f := newFixture(t)
	f.enforce(sidecarStep, envStep)
	f.addLaterWebhook(registrationv1.NeverReinvocationPolicy, func(pod *corev1.Pod) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "mesh", Image: "mesh"})
	})
	pod := f.admit(f.pod("later"))
	want(f, pod.Spec.Containers[1].Env, forcedEnv)
	want(f, len(pod.Spec.InitContainers), 1)
	want(f, pod.Spec.InitContainers[0].Env, forcedEnv)
}

func TestALaterWebhookCannotUndoAStep(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep)
	f.addLaterWebhook(registrationv1.IfNeededReinvocationPolicy, func(pod *corev1.Pod) { pod.Spec.NodeSelector["pool"] = "trusted" })
	f.refuse(f.pod("later"), `step "nodeSelector": spec.nodeSelector[pool]`)
}

func TestNoContainerCanImpersonateTheSidecar(t *testing.T) {
	f := newFixture(t)
	f.enforce(sidecarStep)
	pod := f.pod("p", "initContainers: [{name: first, image: i}, {name: proxy, image: mine, command: ['true']}]")
	f.must(f.Create(t.Context(), pod))
	proxy := pod.Spec.InitContainers[0]
	want(f, fmt.Sprint(proxy.Name, proxy.Image, proxy.Command, *proxy.RestartPolicy), "proxyexample.com/proxy:1[]Always")
	harness.Contains(t, strings.Join(f.Warnings(), "\n"), "replaced the init container proxy")
	f.wantRefusal(f.patch(pod, "", "spec: {initContainers: [{name: proxy, image: mine}]}"), "spec.initContainers[proxy].image")
	f.refuse(f.pod("q", "containers: [{name: proxy, image: mine}]"), "that name is reserved")
}

func TestOnlyTheNewDebugContainerIsMutatedAndChecked(t *testing.T) {
	f := newFixture(t)
	pod := f.pod("p")
	f.must(f.Create(t.Context(), pod))
	debug := func(container string) error {
		return f.patch(pod, "ephemeralcontainers", "spec: {ephemeralContainers: [{"+container+"}]}")
	}
	f.must(debug("name: first, image: example.org/debug, securityContext: {privileged: true}"))
	f.enforce(pinStep, envStep, imagesStep, "{uses: podSecurity, with: {level: baseline}}")
	f.must(debug("name: second, image: example.com/debug"))
	got := map[string][]corev1.EnvVar{"app": pod.Spec.Containers[0].Env}
	for _, c := range pod.Spec.EphemeralContainers {
		got[c.Name] = c.Env
	}
	want(f, got, map[string][]corev1.EnvVar{"app": nil, "first": nil, "second": forcedEnv})
	f.wantRefusal(debug("name: third, image: example.org/debug, securityContext: {privileged: true}"), "2 failures",
		"spec.ephemeralContainers[third].image", `"third"`)
}

func TestAnImageChangeAndAResizeAreCheckedAsAtCreation(t *testing.T) {
	f := newFixture(t)
	f.enforce(imagesStep, `{uses: require, with: {message: too large, expression: '!quantity(object.spec.containers[0].resources.?requests.cpu.orValue("0")).isGreaterThan(quantity("2"))'}}`)
	pod := f.pod("p", "schedulerName: none", "containers: [{name: app, image: example.com/a, resources: {requests: {cpu: 1}}}]")
	f.must(f.Create(t.Context(), pod))
	f.must(f.patch(pod, "", "spec: {containers: [{name: app, image: example.com/b}]}"))
	f.wantRefusal(f.patch(pod, "", "spec: {containers: [{name: app, image: example.org/b}]}"), "spec.containers[app].image")
	if !harness.AtLeast(cluster, "1.33") {
		// The API server has no resize subresource, and refuses the same change as an update.
		want(f, apierrors.IsInvalid(f.patch(pod, "", "spec: {containers: [{name: app, resources: {requests: {cpu: 2}}}]}")), true)
		return
	}
	f.must(f.patch(pod, "resize", "spec: {containers: [{name: app, resources: {requests: {cpu: 2}}}]}"))
	f.wantRefusal(f.patch(pod, "resize", "spec: {containers: [{name: app, resources: {requests: {cpu: 3}}}]}"), "too large")
}

func TestPodLevelResourcesMakeRoomForTheSidecarOrSayWhyNot(t *testing.T) {
	harness.SkipBefore(t, cluster, "1.34", "spec.resources")
	f := newFixture(t)
	f.enforce(sidecarStep)
	const containers = "containers: [{name: app, image: i, resources: {requests: {cpu: 1}}}]"
	want(f, f.admit(f.pod("p", containers, "resources: {limits: {cpu: 2}}")).Spec.Resources.Requests.Cpu().String(), "1100m")
	f.refuse(f.pod("p", containers, "resources: {limits: {cpu: 1}}"), "spec.resources.limits[cpu]", "raise it to 1100m")
}

func TestNodeNameStillGetsTheSelectorAndNoGate(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep)
	pod := f.admit(f.pod("p", "nodeName: node-1"))
	want(f, pod.Spec.NodeSelector, map[string]string{"pool": "sandbox"})
	want(f, pod.Spec.SchedulingGates, nil)
}

func TestEscapedKeysAndMissingMapsArePatched(t *testing.T) {
	f := newFixture(t)
	f.enforce(`{uses: metadata, with: {labels: {example.com/a: b}, annotations: {example.com/c: "~0/\"\n"}}}`)
	bare, labelled := f.pod("bare"), f.pod("labelled")
	labelled.Labels = map[string]string{"example.com/a": "own"}
	labelled.Annotations = map[string]string{"example.com/c": "own"}
	for _, pod := range []*corev1.Pod{f.admit(bare), f.admit(labelled)} {
		want(f, pod.Labels, map[string]string{"example.com/a": "b"})
		want(f, pod.Annotations, map[string]string{"example.com/c": "~0/\"\n"})
	}
}

func TestAPodWithNeitherNameNorNamespaceIsMatched(t *testing.T) {
	f := newFixture(t)
	f.enforce("{uses: nodeSelector, with: {labels: {pool: {fromNamespaceLabel: pool}}}}")
	pod := harness.Pod("", "")
	pod.GenerateName = "p-"
	pod, err := cluster.Client.CoreV1().Pods(f.name).Create(t.Context(), pod, metav1.CreateOptions{})
	f.must(err)
	want(f, pod.Spec.NodeSelector, map[string]string{"pool": "blue"})
}

// addClasses makes a RuntimeClass and a PriorityClass for each name, all different.
func (f *fixture) addClasses(names ...string) {
	f.Helper()
	for i, name := range names {
		f.Add(f, harness.Parse(f,
			`{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: %s}, handler: h, overhead: {podFixed: {cpu: %d}},
  scheduling: {nodeSelector: {runtime: %[1]s, shared: x}, tolerations: [{key: runtime, value: %[1]s}]}}`, name, i+1))
		f.Add(f, harness.Parse(f,
			"{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: %s}, value: %d, preemptionPolicy: %s}",
			name, i+1, []string{"Never", "PreemptLowerPriority"}[i%2]))
		harness.Eventually(f, "the classes", func() error {
			pod := f.pod("p", "runtimeClassName: "+name, "priorityClassName: "+name)
			pod.Namespace = metav1.NamespaceDefault
			return f.Create(f.Context(), pod, client.DryRunAll)
		})
	}
}

func TestChangingAClassLeavesNothingStale(t *testing.T) {
	f := newFixture(t)
	f.addClasses("old", "new")
	wanted := f.admit(f.pod("p", "runtimeClassName: new", "priorityClassName: new", "automountServiceAccountToken: false"))
	f.enforce("{uses: nodeSelector, with: {labels: {shared: x}}}", "{uses: tolerations, with: {allow: []}}",
		"{uses: runtimeClass, with: {name: new}}", "{uses: priorityClass, with: {name: new}}")
	want(f, f.admit(f.pod("p", "runtimeClassName: old", "priorityClassName: old", "automountServiceAccountToken: false")).Spec, wanted.Spec)
}

func TestALimitRangesDefaultsDoNotCauseARefusal(t *testing.T) {
	f := newFixture(t)
	f.Add(t, harness.Parse(t, "{apiVersion: v1, kind: LimitRange, metadata: {name: l, namespace: %s}, spec: {limits: [{type: Container, default: {cpu: 1, memory: 1Gi}}]}}", f.name))
	harness.Eventually(t, "the LimitRange", func() error {
		limits := f.admit(f.pod("p")).Spec.Containers[0].Resources.Limits
		return harness.Expect(len(limits) == 2, limits)
	})
	f.enforce(sidecarStep, `{uses: patch, with: {expression: '[JSONPatch{op: "add", path: "/spec/containers/0/resources", value: {}}]'}}`)
	pod := f.admit(f.pod("p"))
	want(f, pod.Spec.Containers[0].Resources, corev1.ResourceRequirements{})
	proxy := pod.Spec.InitContainers[0].Resources
	want(f, fmt.Sprint(proxy.Requests.Cpu(), proxy.Limits.Cpu(), proxy.Limits.Memory()), "100m 1 1Gi")
}

func TestATolerationOfEverythingCannotPassAnAllowList(t *testing.T) {
	f := newFixture(t)
	f.enforce("{uses: tolerations, with: {allow: [{key: gpu, operator: Exists}]}}")
	f.admit(f.pod("p", "tolerations: [{key: gpu, value: a}]"))
	f.refuse(f.pod("p", "tolerations: [{operator: Exists}]"), "spec.tolerations[0]")
}

func TestTwoEnvEntriesWithOneNameAreAccepted(t *testing.T) {
	f := newFixture(t)
	f.enforce(envStep)
	pod := f.admit(f.pod("p",
		"containers: [{name: app, image: i, env: [{name: A, value: '1'}, {name: TZ}, {name: A, value: '2'}, {name: TZ, value: own}]}]"))
	want(f, pod.Spec.Containers[0].Env, []corev1.EnvVar{{Name: "A", Value: "1"}, forcedEnv[0], {Name: "A", Value: "2"}, forcedEnv[0]})
}
