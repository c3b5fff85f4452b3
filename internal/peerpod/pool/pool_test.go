package pool

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

func TestUpdateRuntimeClass(t *testing.T) {
	pool := &v1alpha1.VMPool{
		ObjectMeta: metav1.ObjectMeta{Name: "p"},
		Spec:       v1alpha1.VMPoolSpec{RuntimeClassName: "c", NodeSelector: map[string]string{"pool": "p"}},
	}
	for name, test := range map[string]struct {
		edit                    func(*nodev1.RuntimeClass)
		wantSelector, wantError string
	}{
		"as Narthex created it": {edit: func(*nodev1.RuntimeClass) {}},
		"no scheduling":         {edit: func(c *nodev1.RuntimeClass) { c.Scheduling = nil }, wantSelector: "map[pool:p] 0"},
		"another selector, and a toleration": {edit: func(c *nodev1.RuntimeClass) {
			c.Scheduling = &nodev1.Scheduling{NodeSelector: map[string]string{"old": "x"}, Tolerations: []corev1.Toleration{{Key: "k"}}}
		}, wantSelector: "map[pool:p] 1"},
		"another handler": {edit: func(c *nodev1.RuntimeClass) { c.Handler = "h" }, wantError: "handler cannot change"},
		"someone else's":  {edit: func(c *nodev1.RuntimeClass) { c.Labels, c.Handler, c.Scheduling, c.Overhead = nil, "h", nil, nil }},
		"two slots in someone else's": {edit: func(c *nodev1.RuntimeClass) {
			c.Labels, c.Overhead.PodFixed[v1alpha1.VMResource] = nil, resource.MustParse("2")
		}, wantError: "more than one slot"},
	} {
		class := runtimeClassFor(pool)
		test.edit(class)
		updated, err := updateRuntimeClass(class, pool)
		var selector string
		if updated != nil {
			selector = fmt.Sprint(updated.Scheduling.NodeSelector, len(updated.Scheduling.Tolerations))
		}
		if selector != test.wantSelector || (err != nil) != (test.wantError != "") || !strings.Contains(fmt.Sprint(err), test.wantError) {
			t.Errorf("%s: got %q and %v", name, selector, err)
		}
	}
}

func TestSetCondition(t *testing.T) {
	for name, test := range map[string]struct {
		err  error
		want string
	}{
		"no error":     {nil, "True Ready "},
		"two errors":   {errors.Join(errors.New("a"), errors.New("b")), "False Incomplete a; b"},
		"a long error": {errors.New(strings.Repeat("é", 3000)), "False Incomplete " + strings.Repeat("é", 2000)},
	} {
		pool := &v1alpha1.VMPool{ObjectMeta: metav1.ObjectMeta{Generation: 3}}
		setCondition(pool, v1alpha1.ConditionReady, "Incomplete", test.err)
		c := pool.Status.Conditions[0]
		if got := fmt.Sprintf("%s %s %s", c.Status, c.Reason, c.Message); got != test.want || c.ObservedGeneration != 3 {
			t.Errorf("%s: got %+v", name, c)
		}
	}
}
