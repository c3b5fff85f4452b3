package simulate

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/prose"
)

// loss says which nodes are lost, and what keeps running.
type loss struct {
	description               string
	lostNodes, survivingNodes []*corev1.Node
	// survivingPods is keyed by namespace.
	survivingPods map[string][]*model.Pod
	// survivingWorkloads has the owners of those pods.
	survivingWorkloads map[*model.Workload]bool
}

func newLoss(c *model.Cluster, survives func(*model.Pod) bool) *loss {
	l := &loss{survivingPods: map[string][]*model.Pod{}, survivingWorkloads: map[*model.Workload]bool{}}
	for _, pod := range c.Pods {
		if !survives(pod) {
			continue
		}
		l.survivingPods[pod.Namespace] = append(l.survivingPods[pod.Namespace], pod)
		if owner := c.WorkloadOf(pod); owner != nil {
			l.survivingWorkloads[owner] = true
		}
	}
	return l
}

func loseEveryNode(c *model.Cluster) *loss {
	// A kubelet starts its static pods without the API server.
	l := newLoss(c, func(pod *model.Pod) bool { return pod.Static })
	l.description, l.lostNodes = "every node", model.Sorted(c.Nodes)
	return l
}

// loseNodes picks nodes by name, by "zone=NAME" or by label selector. With no choices it picks them all.
func loseNodes(c *model.Cluster, choices []string) (*loss, error) {
	if len(choices) == 0 {
		return loseEveryNode(c), nil
	}
	nodes := model.Sorted(c.Nodes)
	if len(nodes) == 0 {
		return nil, errors.New("losing some nodes needs a live cluster, or its Nodes and Pods in the input")
	}
	lost := map[string]bool{}
	for _, choice := range choices {
		picked, err := pickNodes(nodes, choice)
		if err != nil {
			return nil, err
		}
		for _, node := range picked {
			lost[node.Name] = true
		}
	}
	l := newLoss(c, func(pod *model.Pod) bool { return pod.Ready && pod.NodeName != "" && !lost[pod.NodeName] })
	var names []string
	for _, node := range nodes {
		if lost[node.Name] {
			l.lostNodes, names = append(l.lostNodes, node), append(names, node.Name)
		} else {
			l.survivingNodes = append(l.survivingNodes, node)
		}
	}
	l.description = prose.List(names, 5)
	return l, nil
}

func pickNodes(nodes []*corev1.Node, choice string) ([]*corev1.Node, error) {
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

// fitsSurvivingNode reports whether w's pod could be scheduled on a node that is not lost. It assumes that there is room.
func (l *loss) fitsSurvivingNode(w *model.Workload) bool {
	if w.Kind == "DaemonSet" || len(l.survivingNodes) == 0 {
		return false
	}
	affinity := nodeaffinity.GetRequiredNodeAffinity(w.AsPod())
	return slices.ContainsFunc(l.survivingNodes, func(node *corev1.Node) bool {
		fits, _ := affinity.Match(node) // an invalid affinity matches no node
		return fits && !node.Spec.Unschedulable && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
			return t.Effect != corev1.TaintEffectPreferNoSchedule && !tolerates(&w.Template.Spec, t)
		})
	})
}

func tolerates(spec *corev1.PodSpec, taint corev1.Taint) bool {
	return slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), &taint, true) })
}
