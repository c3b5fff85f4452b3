package pods

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), value); err != nil {
		t.Fatal(err)
	}
	return value
}

func TestAPodThatMayHaveRunIsNotStartedAgain(t *testing.T) {
	for name, c := range map[string]struct {
		source, deletedHost string
		want                bool
	}{
		"a new pod":                  {},
		"its author named a node":    {source: `spec: {nodeName: a}`},
		"the host's pod was pending": {deletedHost: `{}`},
		"the host's pod had a node":  {deletedHost: `spec: {nodeName: a}`, want: true},
		"it was bound":               {source: `{spec: {nodeName: a}, status: {conditions: [{type: PodScheduled, status: "True"}]}}`, want: true},
		"it has finished":            {source: `status: {phase: Succeeded}`, want: true},
		"the tenant is deleting it":  {source: `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`, want: true},
	} {
		var deletedHost *corev1.Pod
		if c.deletedHost != "" {
			deletedHost = parse[corev1.Pod](t, c.deletedHost)
		}
		if mustNotStart(parse[corev1.Pod](t, c.source), deletedHost) != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}

func TestPodCharge(t *testing.T) {
	const stated = `{resources: {requests: {cpu: "1"}}}`
	for name, c := range map[string]struct {
		spec    string
		limited corev1.ResourceName
		cpus    int64
		refused bool
	}{
		"no limit":                   {spec: `{containers: [{}, ` + stated + `]}`, cpus: 1},
		"every container states it":  {spec: `{containers: [` + stated + `, ` + stated + `], overhead: {cpu: "5"}}`, limited: "requests.cpu", cpus: 2},
		"the pod states it":          {spec: `{containers: [{}], resources: {requests: {cpu: "3"}}}`, limited: "requests.cpu", cpus: 3},
		"an init container does not": {spec: `{initContainers: [{}], containers: [` + stated + `]}`, limited: "requests.cpu", refused: true},
		"a request is not a limit":   {spec: `{containers: [` + stated + `]}`, limited: "limits.cpu", refused: true},
	} {
		charge, err := podCharge(parse[corev1.Pod](t, "spec: "+c.spec), func(name corev1.ResourceName) bool { return name == c.limited })
		if cpus := charge[corev1.ResourceRequestsCPU]; (syncer.RefusalMessage(err) != "") != c.refused || cpus.Value() != c.cpus {
			t.Errorf("%s: got %v and %v", name, charge, err)
		}
	}
}

func TestATenantReadsOnlyFindingsAboutItsOwnFields(t *testing.T) {
	own := policy.Finding{Cause: policy.Refused, Field: "spec.containers[app].image", Message: "not from an allowed registry"}
	pod := parse[corev1.Pod](t, `spec: {volumes: [{name: data}]}`)
	for finding, want := range map[policy.Finding]translate.Refusal{
		own: "spec.containers[app].image: not from an allowed registry",
		{Cause: policy.Refused, Field: "spec.containers[sidecar].image", Message: "hidden"}: podNotAccepted,
		{Cause: policy.Refused, Field: "spec.volumes[data]", Message: "hidden"}:             "spec.volumes[data]: that name is not available",
		{Cause: policy.Refused, Field: "spec.volumes[hidden]", Message: "hidden"}:           podNotAccepted,
	} {
		if got := refusalFor(finding, []policy.Finding{own}, pod); got != want {
			t.Errorf("%v gave %q, want %q", finding, got, want)
		}
	}
}

func TestRenewalDelay(t *testing.T) {
	for lifetime, bounds := range map[time.Duration][2]time.Duration{
		100 * time.Minute:    {70 * time.Minute, 80 * time.Minute},
		365 * 24 * time.Hour: {maxRenewalDelay, maxRenewalDelay},
		-time.Hour:           {minRenewalDelay, minRenewalDelay},
	} {
		if got := renewalDelay(lifetime); got < bounds[0] || got > bounds[1] {
			t.Errorf("a lifetime of %v gave %v", lifetime, got)
		}
	}
}

func TestASecretThatLacksATokenOrItsScheduleIsDue(t *testing.T) {
	const scheduled = `metadata: {annotations: {` + renewAtAnnotation + `: "2026-01-01T00:00:00Z"}}`
	for secret, due := range map[string]bool{
		`{` + scheduled + `, data: {token: YQ==}}`: false,
		`{` + scheduled + `, data: {other: YQ==}}`: true,
		`{data: {token: YQ==}}`:                    true,
	} {
		if storedRenewalTime(parse[corev1.Secret](t, secret), []translate.Token{{Key: "token"}}).IsZero() != due {
			t.Errorf("%s: want %t", secret, due)
		}
	}
}

func TestRecentPodsKeepsTheNewestWithinItsBytes(t *testing.T) {
	recent := newRecentPods()
	put := func(name string, size int) {
		recent.put(podKey("", name), &corev1.Pod{Spec: corev1.PodSpec{Hostname: strings.Repeat("x", size)}})
	}
	has := func(name string) bool { return recent.get(podKey("", name)) != nil }
	for _, name := range []string{"a", "b", "b", "b"} {
		put(name, recentPodBytes*2/5)
	}
	if !has("a") || !has("b") {
		t.Error("a pod's new version did not replace its old one")
	}
	put("c", recentPodBytes*2/5)
	if has("a") || !has("b") || !has("c") {
		t.Error("the oldest pod did not make room")
	}
	put("c", recentPodBytes+1)
	if has("c") || recent.size > recentPodBytes {
		t.Errorf("a pod that cannot fit left its old version, or %d bytes", recent.size)
	}
}
