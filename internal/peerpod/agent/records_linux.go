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

// records is the agent's whole use of the API server: its own node's PodVMs, and one read of each pod.
type records struct {
	node  string
	live  client.Client
	cache cache.Cache
}

// watchRecords returns when it has read them, or ctx ends. It goes on watching until life ends.
func watchRecords(ctx, life context.Context, config *rest.Config, node string) (*records, error) {
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	// With this mapper the cache waits for a missing CRD, instead of failing.
	mapper, err := crds.NewMapper(config, httpClient)
	if err != nil {
		return nil, err
	}
	brief := rest.CopyConfig(config)
	brief.Timeout = requestTimeout
	live, liveErr := client.New(brief, client.Options{Scheme: kinds.Scheme(), FieldOwner: "narthex-agent"})
	own, err := cache.New(config, cache.Options{
		Scheme: kinds.Scheme(), Mapper: mapper, DefaultFieldSelector: fields.OneTermEqualSelector("spec.nodeName", node),
	})
	if err := cmp.Or(liveErr, err); err != nil {
		return nil, err
	}
	go own.Start(life) //nolint:errcheck // it fails only when started twice
	own.WaitForCacheSync(ctx)
	_, err = own.GetInformer(ctx, &v1alpha1.PodVM{})
	return &records{node: node, live: live, cache: own}, err
}

// identify finds the UID, which the shim does not send.
func (r *records) identify(ctx context.Context, ref v1alpha1.PodRef) (v1alpha1.PodRef, error) {
	pod := &corev1.Pod{}
	switch err := r.live.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, pod); {
	case client.IgnoreNotFound(err) != nil:
		return ref, status.Errorf(codes.Unavailable, "reading the pod: %v", err)
	case pod.Spec.NodeName != r.node || ref.UID != "" && ref.UID != pod.UID:
		return ref, status.Errorf(codes.NotFound, "the node %s has no pod %.400q", r.node, ref.Namespace+"/"+ref.Name)
	}
	ref.UID = pod.UID
	return ref, nil
}

// request creates a record and returns it once its VM has an address.
func (r *records) request(ctx context.Context, record *v1alpha1.PodVM) (*v1alpha1.PodVM, error) {
	if err := r.live.Create(ctx, record); err != nil {
		return nil, fmt.Errorf("asking for a VM: %w", err)
	}
	uid, confirmed := record.UID, time.Now()
	err := wait.PollUntilContextCancel(ctx, glance, true, func(ctx context.Context) (bool, error) {
		if seen := r.cached(ctx, record.Name); seen != nil && seen.UID == uid {
			record = seen
			return record.Status.Phase == v1alpha1.VMRunning, ended(record)
		}
		// The cache has not caught up, or the record has gone.
		if time.Since(confirmed) < time.Second {
			return false, nil
		}
		confirmed = time.Now()
		return false, r.confirmEnded(ctx, record.Name)
	})
	if ctx.Err() != nil {
		return nil, fmt.Errorf("%w; the VM was %s. %s", context.Cause(ctx),
			cmp.Or(record.Status.Phase, "not yet seen by Narthex's controller"), record.Status.Message)
	}
	return record, err
}

// ended says why a record, which may be nil, will never have a running VM again.
func ended(record *v1alpha1.PodVM) error {
	switch {
	case record == nil:
		return errors.New("the VM's record has been deleted")
	case record.DeletionTimestamp != nil || record.Status.Phase == v1alpha1.VMDeleting || record.Status.Phase == v1alpha1.VMFailed:
		return errors.New(cmp.Or(record.Status.Message, "the VM is being deleted"))
	default:
		return nil
	}
}

// confirmEnded is ended by the API server's word. While that cannot be had, it is nil.
func (r *records) confirmEnded(ctx context.Context, name string) error {
	record := &v1alpha1.PodVM{}
	if err := r.live.Get(ctx, client.ObjectKey{Name: name}, record); apierrors.IsNotFound(err) {
		return ended(nil)
	}
	return ended(record)
}

func (r *records) cached(ctx context.Context, name string) *v1alpha1.PodVM {
	record := &v1alpha1.PodVM{}
	if r.cache.Get(ctx, client.ObjectKey{Name: name}, record) != nil {
		return nil
	}
	return record
}

func (r *records) cachedAll(ctx context.Context) []v1alpha1.PodVM {
	var all v1alpha1.PodVMList
	_ = r.cache.List(ctx, &all) // a cache fails to list only as it stops
	return all.Items
}

func named(name string) *v1alpha1.PodVM {
	return &v1alpha1.PodVM{ObjectMeta: metav1.ObjectMeta{Name: name}}
}

func (r *records) report(ctx context.Context, name, text string) error {
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{
		"metadata": {Annotations: map[string]string{v1alpha1.AgentReportAnnotation: text}},
	})
	return cmp.Or(err, client.IgnoreNotFound(r.live.Patch(ctx, named(name), client.RawPatch(types.MergePatchType, patch))))
}

func (r *records) remove(ctx context.Context, name string) error {
	return client.IgnoreNotFound(r.live.Delete(ctx, named(name)))
}
