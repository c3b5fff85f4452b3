package syncer

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func cpus(n int) corev1.ResourceList { return corev1.ResourceList{corev1.ResourceCPU: Count(n)} }

func TestQuotaCharge(t *testing.T) {
	first, second := Key{Name: "first"}, Key{Name: "second"}
	for name, c := range map[string]struct {
		existing     int
		key          Key
		charge, used int
		refused      bool
	}{
		"it fits exactly":                {existing: 3, key: second, charge: 1, used: 4},
		"it does not fit":                {existing: 3, key: second, charge: 2, used: 3, refused: true},
		"a charge replaces the last one": {existing: 3, key: first, charge: 4, used: 4},
		"shrinking over the limit":       {existing: 9, key: first, charge: 8, used: 8},
		"growing over the limit":         {existing: 9, key: first, charge: 10, used: 9, refused: true},
	} {
		q := newQuota([]Resource{{Quota: cpus(100)}}, cpus(4))
		q.Force(first, cpus(c.existing))
		_, refused := errors.AsType[*QuotaError](q.Charge(c.key, cpus(c.charge), &corev1.Pod{}))
		if used := q.usage(); refused != c.refused || used.Cpu().Value() != int64(c.used) {
			t.Errorf("%s: refused is %t, and %s are used", name, refused, used.Cpu())
		}
	}
}

func TestANewSessionCountsWhatAnEarlierOneCharged(t *testing.T) {
	k, host := Key{Name: "web"}, &corev1.Pod{}
	if err := newQuota(nil, cpus(4)).Charge(k, cpus(3), host); err != nil {
		t.Fatal(err)
	}
	q := newQuota(nil, cpus(4))
	for _, step := range []struct {
		what string
		do   func()
		want int64
	}{
		{"the host's object is seen", func() { q.observe(k, host) }, 3},
		{"it grows", func() { q.Force(k, cpus(4)) }, 4},
		{"its old version is seen again", func() { q.observe(k, host) }, 4},
		{"the host rejects the update", func() { q.Restore(k, host) }, 3},
		{"it finishes", func() { q.ReleaseAllButBytes(k) }, 0},
		{"it is seen finished", func() { q.observe(k, host) }, 0},
	} {
		step.do()
		if used := q.usage(); used.Cpu().Value() != step.want {
			t.Errorf("after %s, %s are used, want %d", step.what, used.Cpu(), step.want)
		}
	}
}
