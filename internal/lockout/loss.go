package lockout

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// loss is which nodes go, and what the others still run.
type loss struct {
	description string
	// partial is false when every node is replaced.
	partial   bool
	lostNodes []*corev1.Node
	survivors []*corev1.Node
	// surviving holds the ready pods that go on running, by namespace.
	surviving map[string][]*existingPod
}

// lose picks nodes by name, by "zone=NAME" or by label selector. With no choices it picks them all.
func (c *Cluster) lose(choices []string) (*loss, error) {
	l := &loss{description: "every node", partial: len(choices) > 0, surviving: map[string][]*existingPod{}}
	nodes := inOrder(c.nodes)
	if l.partial && len(nodes) == 0 {
		return nil, errors.New("losing some nodes needs a live cluster, or its Nodes and Pods in the input")
	}
	lost := map[string]bool{}
	for _, choice := range choices {
		picked, err := pick(nodes, choice)
		if err != nil {
			return nil, err
		}
		for _, node := range picked {
			lost[node.Name] = true
		}
	}
	var names []string
	for _, node := range nodes {
		if lost[node.Name] || !l.partial {
			l.lostNodes = append(l.lostNodes, node)
			names = append(names, node.Name)
		} else {
			l.survivors = append(l.survivors, node)
		}
	}
	if l.partial {
		l.description = enumerate(names, 5)
	}
	for _, pod := range inOrder(c.pods) {
		// A kubelet starts its static pods without the API server.
		if pod.static && !l.partial || l.partial && pod.nodeName != "" && !lost[pod.nodeName] && pod.ready {
			l.surviving[pod.Namespace] = append(l.surviving[pod.Namespace], pod)
		}
	}
	return l, nil
}

func pick(nodes []*corev1.Node, choice string) ([]*corev1.Node, error) {
	if !strings.ContainsAny(choice, "=!( ") {
		var picked []*corev1.Node
		for name := range strings.SplitSeq(choice, ",") {
			i := slices.IndexFunc(nodes, func(n *corev1.Node) bool { return n.Name == name })
			if i < 0 {
				return nil, fmt.Errorf("there is no node %q", name)
			}
			picked = append(picked, nodes[i])
		}
		return picked, nil
	}
	text := choice
	if zone, ok := strings.CutPrefix(choice, "zone="); ok {
		text = corev1.LabelTopologyZone + "=" + zone
	}
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%q is neither node names nor a selector: %w", choice, err)
	}
	picked := slices.DeleteFunc(slices.Clone(nodes), func(n *corev1.Node) bool { return !selector.Matches(labels.Set(n.Labels)) })
	if len(picked) == 0 {
		return nil, fmt.Errorf("no node matches %q", text)
	}
	return picked, nil
}

func selects(selector, have map[string]string) bool {
	return len(selector) > 0 && labels.SelectorFromValidatedSet(selector).Matches(labels.Set(have))
}

func (l *loss) leaves(namespace string, selector map[string]string) bool {
	return slices.ContainsFunc(l.surviving[namespace], func(pod *existingPod) bool { return selects(selector, pod.meta.Labels) })
}

// canMove reports whether w's pod could go to a node that stays. Free capacity is taken on trust.
func (l *loss) canMove(w *workload) bool {
	if w.Kind == "DaemonSet" || len(l.survivors) == 0 {
		return false
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(w.asPod())
	return slices.ContainsFunc(l.survivors, func(node *corev1.Node) bool {
		fits, _ := affinity.Match(node)
		return fits && !node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(&w.template.Spec, t)
		})
	})
}

// enumerate joins the first few names.
func enumerate(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
