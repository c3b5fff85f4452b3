package drill

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lab"
	"github.com/narthex-dev/narthex/internal/lockout"
)

// longestRequest is how long the API server lets one write hang.
const longestRequest = 34 * time.Second

// recovery brings one node up, and watches what comes up on it.
type recovery struct {
	*drill
	node      *node
	collector client.Client
	needs     map[lockout.Ref][][]lockout.Ref
	watched   informers.SharedInformerFactory

	// background runs the node and its pods until stop.
	background func(func(context.Context))
	stop       func()

	up      map[lockout.Ref]bool
	handled map[types.UID]bool
	lastIP  netip.Addr
}

func (d *drill) startRecovery(ctx context.Context, nodeIndex int, needs map[lockout.Ref][][]lockout.Ref) (r *recovery, err error) {
	r = &recovery{
		drill:   d,
		needs:   needs,
		watched: informers.NewSharedInformerFactory(d.lab.Client, 0),
		up:      map[lockout.Ref]bool{},
		handled: map[types.UID]bool{},
	}
	if r.node, err = d.newNode(nodeIndex); err != nil {
		return nil, err
	}
	if r.collector, err = d.clientFor("system:serviceaccount:kube-system:pod-garbage-collector"); err != nil {
		return nil, err
	}
	running, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	r.background = func(work func(context.Context)) { workers.Go(func() { work(running) }) }
	r.stop = func() { cancel(); workers.Wait(); r.watched.Shutdown() }
	r.observe() // the first use of each lister registers its informer
	r.watched.Start(running.Done())
	r.background(r.node.run)
	return r, nil
}

// await returns what is not up when all is, or when nothing has changed for long enough.
func (r *recovery) await(ctx context.Context, expected []lockout.Ref) (down []lockout.Ref) {
	r.timeline.touch()
	_ = wait.PollUntilContextCancel(ctx, 100*time.Millisecond, true, func(context.Context) (bool, error) {
		r.observe()
		down = slices.DeleteFunc(slices.Clone(expected), func(ref lockout.Ref) bool { return r.up[ref] })
		// Controllers double their backoff, so the next try may take as long as all so far.
		since, after := r.timeline.quiet()
		patience := max(r.Patience, min(after, 3*r.Patience))
		if r.standIns.hasHung() {
			patience += longestRequest
		}
		return len(down) == 0 || since > patience, nil
	})
	return down
}

func (r *recovery) mayStart(ref lockout.Ref) bool {
	return !slices.ContainsFunc(r.needs[ref], func(group []lockout.Ref) bool {
		return !slices.ContainsFunc(group, func(other lockout.Ref) bool { return r.up[other] })
	})
}

func (r *recovery) markUp(ref lockout.Ref, how string) {
	if !r.up[ref] {
		r.up[ref] = true
		r.timeline.progress("%s %s", strings.ToUpper(ref.String()[:1])+ref.String()[1:], how)
	}
}

// observe reads caches, so it has no errors to meet.
func (r *recovery) observe() {
	for name, leader := range leaders {
		if lease, err := r.watched.Coordination().V1().Leases().Lister().Leases(metav1.NamespaceSystem).Get(name); err == nil &&
			ptr.Deref(lease.Spec.HolderIdentity, "") != "" {
			r.markUp(leader, "holds its Lease")
		}
	}
	if stored, err := r.watched.Core().V1().Nodes().Lister().Get(r.node.Name); err == nil && len(stored.Spec.Taints) == 0 &&
		r.node.joined.Load() {
		r.markUp(newNode, "is ready")
	}
	pods, _ := r.watched.Core().V1().Pods().Lister().List(labels.Everything())
	for _, pod := range pods {
		r.observePod(pod)
	}
	published, _ := r.watched.Discovery().V1().EndpointSlices().Lister().List(labels.Everything())
	for _, slice := range published {
		service := lockout.Ref{Kind: "Service", Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
		if r.mayStart(service) && slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return ptr.Deref(e.NodeName, "") == r.node.Name && ptr.Deref(e.Conditions.Ready, false)
		}) {
			r.markUp(service, "answers")
		}
	}
	r.standIns.setUp(maps.Clone(r.up))
}

func (r *recovery) observePod(pod *corev1.Pod) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return
	}
	workload := lockout.Ref{Kind: owner.Kind, Namespace: pod.Namespace, Name: owner.Name}
	name, cut := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if cut && !slices.Contains(r.stage.expected, workload) {
		workload.Kind, workload.Name = "Deployment", name
	}
	lost := pod.Spec.NodeName != "" && pod.Spec.NodeName != r.node.Name
	if !lost && !r.up[workload] {
		r.timeline.progress("%s has a new pod", workload)
	}
	switch {
	case !lost && pod.Status.Phase == corev1.PodRunning:
		r.markUp(workload, "is ready")
	case r.handled[pod.UID]:
	case lost && r.up[controllerManager]:
		r.handled[pod.UID] = true
		r.background(func(ctx context.Context) { r.collect(ctx, pod) })
	case pod.Spec.NodeName == r.node.Name && r.node.joined.Load() && r.mayStart(workload):
		r.handled[pod.UID], r.lastIP = true, lab.NextPodIP(r.lastIP)
		ip := r.lastIP.String()
		r.background(func(ctx context.Context) { r.node.start(ctx, pod, ip) })
	}
}

// collect does at once what the controller manager does to a lost node's pod after a minute.
func (r *recovery) collect(ctx context.Context, pod *corev1.Pod) {
	r.timeline.persist(ctx, func(ctx context.Context) error {
		failed := pod.DeepCopy()
		failed.Status.Phase = corev1.PodFailed
		return client.IgnoreNotFound(r.collector.Status().Patch(ctx, failed, client.MergeFrom(pod)))
	}, func(ctx context.Context) error {
		return client.IgnoreNotFound(r.collector.Delete(ctx, pod.DeepCopy(), client.GracePeriodSeconds(0),
			client.Preconditions{UID: &pod.UID}))
	})
}
