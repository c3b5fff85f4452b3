package audit

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"

	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/internal/policy/render"
)

// nodes decides whether a pod fits by labels and taints. It ignores free capacity, which changes all the time.
type nodes struct {
	all     []*corev1.Node
	classes []*nodev1.RuntimeClass
}

func readNodes(objects []*manifest.Object) (n nodes, err error) {
	for _, o := range objects {
		if o.GroupKind() != (schema.GroupKind{Kind: "Node"}) {
			continue
		}
		node := &corev1.Node{}
		data, err := o.JSON()
		if err != nil {
			return n, err
		}
		if err := json.Unmarshal(data, node); err != nil {
			return n, o.Position("").Errorf("%s: %v", o, err)
		}
		n.all = append(n.all, node)
	}
	n.classes, err = render.RuntimeClasses(objects)
	return n, err
}

// whyUnschedulable says why the pod fits no node. It returns "" if the pod fits one.
func (n nodes) whyUnschedulable(pod *corev1.Pod) string {
	if len(n.all) == 0 {
		return ""
	}
	var ofClass nodev1.Scheduling
	for _, class := range n.classes {
		if class.Name == ptr.Deref(pod.Spec.RuntimeClassName, "") {
			ofClass = ptr.Deref(class.Scheduling, ofClass)
		}
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	tolerations := slices.Concat(pod.Spec.Tolerations, ofClass.Tolerations)
	tainted := 0
	for _, node := range n.all {
		matches, _ := affinity.Match(node)
		if !matches || !labels.SelectorFromValidatedSet(ofClass.NodeSelector).Matches(labels.Set(node.Labels)) {
			continue
		}
		if _, untolerated := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, tolerations,
			func(t *corev1.Taint) bool {
				return t.Effect != corev1.TaintEffectPreferNoSchedule
			}, true); !untolerated {
			return ""
		}
		tainted++
	}
	return fmt.Sprintf("no node fits: %d lack its labels, and %d have a taint that it does not tolerate", len(n.all)-tainted, tainted)
}
