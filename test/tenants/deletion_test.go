package tenants

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
	"github.com/narthex-dev/narthex/test/harness"
)

const (
	atOnce = client.GracePeriodSeconds(0)
	held   = `metadata: {finalizers: [example.com/hold]}`
)

func graceOf(seconds int64) func(*corev1.Pod) bool {
	return func(p *corev1.Pod) bool { return ptr.Deref(p.DeletionGracePeriodSeconds, -1) == seconds }
}

func exit(phase corev1.PodPhase, code int32) func(*corev1.Pod) {
	return func(p *corev1.Pod) {
		p.Status.Phase = phase
		p.Status.ContainerStatuses[0].State = corev1.ContainerState{
			Terminated: &corev1.ContainerStateTerminated{ExitCode: code, Reason: "Error"},
		}
	}
}

func TestADeletionReachesTheHostAndTheFinalStatusComesBack(t *testing.T) {
	f := in(t, manual)
	own, host := f.run("web", held)
	f.must(f.tenant.Delete(t.Context(), own, client.GracePeriodSeconds(200)))
	f.onHost("web", graceOf(200))
	f.report(host, func(p *corev1.Pod) { p.Status.ContainerStatuses[0].Ready = false })
	f.seen("web", func(p *corev1.Pod) bool { return !p.Status.ContainerStatuses[0].Ready })
	f.must(f.tenant.Delete(t.Context(), own, client.GracePeriodSeconds(100)))
	f.onHost("web", graceOf(100))

	f.report(host, exit(corev1.PodFailed, 143))
	f.must(f.host.Delete(t.Context(), host, atOnce))
	own = f.seen("web", graceOf(0))
	ended := own.Status.ContainerStatuses[0].State.Terminated
	if own.Status.Phase != corev1.PodFailed || ended == nil || ended.ExitCode != 143 || len(own.Finalizers) != 1 {
		t.Errorf("the tenant is left with %v and %v", own.Finalizers, own.Status)
	}
}

func TestAPodThatIsReplacedByForceWaitsForTheOldOne(t *testing.T) {
	f := in(t, manual)
	old, host := f.run("web", "")
	f.must(f.tenant.Delete(t.Context(), old, atOnce))
	own := f.add("web", "")
	f.onHost("web", graceOf(corev1.DefaultTerminationGracePeriodSeconds))
	f.report(host, exit(corev1.PodFailed, 1))
	f.must(f.host.Delete(t.Context(), host, atOnce))
	f.onHost("web", func(p *corev1.Pod) bool { return translate.SourceUID(p) == own.UID })
	if own = f.seen("web", bound); own.Status.Phase != corev1.PodPending || len(own.Status.ContainerStatuses) > 0 {
		t.Errorf("the new pod has the old one's status: %v", own.Status)
	}
}

func TestAForcedDeletionGetsTheUsualGracePeriodOnTheHost(t *testing.T) {
	f := in(t, manual)
	own, _ := f.run("web", held)
	f.must(f.tenant.Delete(t.Context(), own, atOnce))
	f.onHost("web", graceOf(corev1.DefaultTerminationGracePeriodSeconds))
}

func TestAPodDeletedDuringAnOutageGetsItsGracePeriodOnTheHost(t *testing.T) {
	f := in(t, manual)
	own, _ := f.run("web", "")
	f.outage(func() { f.must(f.tenant.Delete(t.Context(), own, atOnce)) })
	f.onHost("web", graceOf(corev1.DefaultTerminationGracePeriodSeconds))
}

func TestATenantCannotDelayADrain(t *testing.T) {
	f := in(t, manual)
	f.write(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all}, spec: {maxUnavailable: 0, selector: {}}}`)
	_, host := f.run("web", held+"\nspec: {terminationGracePeriodSeconds: 86400}")
	f.must(f.host.SubResource("eviction").Create(t.Context(), host, &policyv1.Eviction{}))
	f.onHost("web", graceOf(300))
	if own := f.seen("web", terminating); condition(own, corev1.DisruptionTarget).Status != corev1.ConditionTrue || graceOf(0)(own) {
		t.Errorf("the tenant's pod has the conditions %v and a grace of %d", own.Status.Conditions, *own.DeletionGracePeriodSeconds)
	}
	f.must(f.host.Delete(t.Context(), host, atOnce))
	f.awaitGone(f.host, host)
}

func TestAPodLostOnTheHostFailsAndIsDeleted(t *testing.T) {
	f := in(t, manual)
	_, host := f.run("web", held)
	f.outage(func() { f.must(f.host.Delete(t.Context(), host, atOnce)) })
	if own := f.seen("web", terminating); own.Status.Phase != corev1.PodFailed {
		t.Errorf("the pod is %s", own.Status.Phase)
	}
	f.must(f.lacks(f.host, &corev1.Pod{}, f.hostSide, "web"))
}

func TestAFinishedPodIsKeptAndNeverRunsAgain(t *testing.T) {
	f := in(t, manual)
	_, evicted := f.run("evicted", "")
	_, done := f.run("done", "spec: {restartPolicy: Never}")
	f.report(evicted, func(p *corev1.Pod) {
		p.Status.Phase = corev1.PodFailed
		p.Status.Reason = "Evicted"
		p.Status.Message = "Container " + marker + " used too much"
	})
	f.report(done, exit(corev1.PodSucceeded, 0))
	if own := f.seen("evicted", translate.Finished); own.Status.Reason != "Evicted" {
		t.Errorf("the status is %v", own.Status)
	}
	f.seen("done", translate.Finished)
	f.must(f.host.Delete(t.Context(), evicted))
	f.outage(func() { f.must(f.host.Delete(t.Context(), done)) })
	f.run("later", "")
	for _, name := range []string{"evicted", "done"} {
		own := f.seen(name, exists)
		f.must(harness.Expect(!terminating(own), own))
		f.must(f.lacks(f.host, &corev1.Pod{}, f.hostSide, name))
	}
}
