package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/crds"
	"github.com/narthex-dev/narthex/internal/kube/kinds"
)

const requestTimeout = 10 * time.Second

// podVMClient is the agent's only access to the API server. It manages its own node's PodVMs, and reads each pod once.
type podVMClient struct {
	node  string
	live  client.Client
	cache cache.Cache
}

// newPodVMClient returns when its cache has synced, or ctx ends. The cache keeps watching until background ends.
func newPodVMClient(ctx, background context.Context, config *rest.Config, node string) (*podVMClient, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	// With this mapper the cache waits for a missing CRD, instead of failing.
	mapper, err := crds.NewMapper(config, httpClient)
	if err != nil {
		return nil, err
	}
	withTimeout := rest.CopyConfig(config)
	withTimeout.Timeout = requestTimeout
	live, err := client.New(withTimeout, client.Options{Scheme: kinds.Scheme(), FieldOwner: "narthex-agent"})
	if err != nil {
		return nil, err
	}
	podVMCache, err := cache.New(config, cache.Options{
		Scheme: kinds.Scheme(), Mapper: mapper, DefaultFieldSelector: fields.OneTermEqualSelector("spec.nodeName", node),
	})
	if err != nil {
		return nil, err
	}
	go podVMCache.Start(background) //nolint:errcheck // it fails only when started twice
	podVMCache.WaitForCacheSync(ctx)
	if _, err := podVMCache.GetInformer(ctx, &v1alpha1.PodVM{}); err != nil {
		return nil, err
	}
	return &podVMClient{node: node, live: live, cache: podVMCache}, nil
}

// resolvePod fills in the pod's UID, which the shim does not send, and checks that the pod is on this node.
func (c *podVMClient) resolvePod(ctx context.Context, ref v1alpha1.PodRef) (v1alpha1.PodRef, error) {
	pod := &corev1.Pod{}
	switch err := c.live.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, pod); {
	case client.IgnoreNotFound(err) != nil:
		return ref, status.Errorf(codes.Unavailable, "reading the pod: %v", err)
	case pod.Spec.NodeName != c.node || ref.UID != "" && ref.UID != pod.UID:
		return ref, status.Errorf(codes.NotFound, "the node %s has no pod %.400q", c.node, ref.Namespace+"/"+ref.Name)
	}
	ref.UID = pod.UID
	return ref, nil
}

// request creates a PodVM and returns it once its VM has an address.
func (c *podVMClient) request(ctx context.Context, podVM *v1alpha1.PodVM) (*v1alpha1.PodVM, error) {
	if err := c.live.Create(ctx, podVM); err != nil {
		return nil, fmt.Errorf("asking for a VM: %w", err)
	}
	uid, confirmed := podVM.UID, time.Now()
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		if seen := c.getCached(ctx, podVM.Name); seen != nil && seen.UID == uid {
			podVM = seen
			return podVM.Status.Phase == v1alpha1.VMRunning, checkAlive(podVM)
		}
		// The cache has not caught up, or the PodVM is gone.
		if time.Since(confirmed) < time.Second {
			return false, nil
		}
		confirmed = time.Now()
		return false, c.confirmAlive(ctx, podVM.Name)
	})
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%w; the VM was %s. %s", context.Cause(ctx),
			cmp.Or(podVM.Status.Phase, "not yet seen by Narthex's controller"), podVM.Status.Message)
	}
	return podVM, err
}

// checkAlive returns an error if a PodVM will never have a running VM again. nil stands for a deleted PodVM.
func checkAlive(podVM *v1alpha1.PodVM) error {
	switch {
	case podVM == nil:
		return errors.New("the PodVM has been deleted")
	case podVM.DeletionTimestamp != nil || podVM.Status.Phase == v1alpha1.VMDeleting || podVM.Status.Phase == v1alpha1.VMFailed:
		return errors.New(cmp.Or(podVM.Status.Message, "the VM is being deleted"))
	default:
		return nil
	}
}

// confirmAlive is checkAlive on a read from the API server. It returns nil if the API server cannot be reached.
func (c *podVMClient) confirmAlive(ctx context.Context, name string) error {
	podVM := &v1alpha1.PodVM{}
	if err := c.live.Get(ctx, client.ObjectKey{Name: name}, podVM); apierrors.IsNotFound(err) {
		return checkAlive(nil)
	}
	return checkAlive(podVM)
}

func (c *podVMClient) getCached(ctx context.Context, name string) *v1alpha1.PodVM {
	podVM := &v1alpha1.PodVM{}
	if c.cache.Get(ctx, client.ObjectKey{Name: name}, podVM) != nil {
		return nil
	}
	return podVM
}

func (c *podVMClient) listCached(ctx context.Context) []v1alpha1.PodVM {
	var all v1alpha1.PodVMList
	_ = c.cache.List(ctx, &all) // it fails only while the cache stops
	return all.Items
}

func podVMNamed(name string) *v1alpha1.PodVM {
	return &v1alpha1.PodVM{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func (c *podVMClient) report(ctx context.Context, name, text string) error {
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{
		"metadata": {Annotations: map[string]string{v1alpha1.AgentReportAnnotation: text}},
	})
	if err != nil {
		return err
	}
	return client.IgnoreNotFound(c.live.Patch(ctx, podVMNamed(name), client.RawPatch(types.MergePatchType, patch)))
}

func (c *podVMClient) remove(ctx context.Context, name string) error {
	return client.IgnoreNotFound(c.live.Delete(ctx, podVMNamed(name)))
}
