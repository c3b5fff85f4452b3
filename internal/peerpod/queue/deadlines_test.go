package queue

import (
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

func TestAnOverduePodIsDeletedOnlyIfAWaitingPodNeedsItsSlot(t *testing.T) {
	count := func(n int32) *int32 { return &n }
	fourVCPUs := v1alpha1.VMLimits{Total: count(9), VCPUs: v1alpha1.SumLimits{Total: new(resource.MustParse("4"))}}
	// Each pod has one vCPU, and a waiting one has one more for each "+". The namespaces a and b share a tenant.
	for name, test := range map[string]struct {
		limits                          v1alpha1.VMLimits
		overdue, running, waiting, want string
	}{
		"nobody waits":              {limits: v1alpha1.VMLimits{Total: count(1)}, overdue: "a1"},
		"there is room":             {limits: v1alpha1.VMLimits{Total: count(2)}, overdue: "a1", waiting: "b1"},
		"the oldest of two":         {limits: v1alpha1.VMLimits{Total: count(2)}, overdue: "c1 a1", waiting: "b1", want: "c1"},
		"a paused pool":             {limits: v1alpha1.VMLimits{Total: count(0)}, overdue: "a1", waiting: "b1"},
		"another namespace's limit": {limits: v1alpha1.VMLimits{Total: count(2), PerNamespace: count(1)}, overdue: "a1", running: "c1", waiting: "c2"},
		"its own namespace's limit": {limits: v1alpha1.VMLimits{Total: count(2), PerNamespace: count(1)}, overdue: "a1 c1", waiting: "c2", want: "c1"},
		"its tenant's limit":        {limits: v1alpha1.VMLimits{Total: count(9), PerTenant: count(1)}, overdue: "c1 a1", waiting: "b1", want: "a1"},
		"a large pod needs two":     {limits: fourVCPUs, overdue: "a1 a2 a3", running: "a4", waiting: "c+", want: "a1 a2"},
		"all would not be enough":   {limits: fourVCPUs, overdue: "a1", running: "a2 a3 a4", waiting: "c+"},
	} {
		p, start := withLimits(test.limits), time.Now()
		for i, pod := range strings.Fields(test.overdue + " " + test.running) {
			p.addPod(pod, 1)
			p.updateClaim(types.UID(pod), func(c *claim) {
				c.state, c.releasedAt = released, start.Add(time.Duration(i)*time.Second)
				if strings.Contains(test.running, pod) {
					c.state = bound
				}
			})
		}
		for pod := range strings.FieldsSeq(test.waiting) {
			p.addPod(pod, int64(1+strings.Count(pod, "+")))
		}
		if early := p.victims(p.overdue(start.Add(time.Minute))); len(early) > 0 {
			t.Errorf("%s: %s is deleted before its deadline", name, early[0].Name)
		}
		var got []string
		for _, c := range p.victims(p.overdue(start.Add(time.Hour))) {
			got = append(got, c.Name)
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %v, want %q", name, got, test.want)
		}
	}
}
