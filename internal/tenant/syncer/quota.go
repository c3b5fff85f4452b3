package syncer

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	helpers "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

// chargeAnnotation lets a new session count what an earlier one admitted.
const chargeAnnotation = "tenant.narthex.dev/charge"

const (
	namespaces corev1.ResourceName = "namespaces"
	// byteBudget is the size of the tenant's pods, ConfigMaps and Secrets on the host. It also bounds cacheSize.
	byteBudget corev1.ResourceName = "bytes"
)

// quotaError is the refusal of a charge, with the part of it that did not fit.
type quotaError struct {
	name   corev1.ResourceName
	amount resource.Quantity
	translate.Refusal
}

func (e *quotaError) Unwrap() error { return e.Refusal }

// quota is for a whole tenant, which no ResourceQuota can be. It counts the tenant's own
// figures, so that what a policy adds neither costs the tenant nor shows.
type quota struct {
	limits corev1.ResourceList

	mu      sync.Mutex
	used    corev1.ResourceList
	charges map[key]corev1.ResourceList
}

func count(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }

func newQuota(given corev1.ResourceList) *quota {
	q := &quota{
		limits: corev1.ResourceList{
			corev1.ResourcePods:                   count(1000),
			corev1.ResourceServices:               count(100),
			corev1.ResourcePersistentVolumeClaims: count(50),
			corev1.ResourceConfigMaps:             count(1000),
			corev1.ResourceSecrets:                count(1000),
			namespaces:                            count(50),
			byteBudget:                            resource.MustParse("64Mi"),
		},
		used: corev1.ResourceList{}, charges: map[key]corev1.ResourceList{},
	}
	maps.Copy(q.limits, given.DeepCopy())
	for name := range q.limits {
		q.used[name] = count(0)
	}
	return q
}

func (q *quota) total() corev1.ResourceList {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.used.DeepCopy()
}

// after returns what would be used with an object's charge replaced, and an error if that grows past the quota.
func (q *quota) after(k key, charge corev1.ResourceList) (used corev1.ResourceList, err error) {
	used = q.used.DeepCopy()
	for _, name := range slices.Sorted(maps.Keys(q.limits)) {
		sum := used[name]
		sum.Sub(q.charges[k][name])
		sum.Add(charge[name])
		if limit := q.limits[name].DeepCopy(); err == nil && sum.Cmp(q.used[name]) > 0 && sum.Cmp(limit) > 0 {
			err = &quotaError{name, charge[name], translate.Refusal(fmt.Sprintf("the cluster's quota of %s %s is used up", &limit, name))}
		}
		used[name] = sum
	}
	return used, err
}

// check returns the error that charge would.
func (q *quota) check(k key, charge corev1.ResourceList) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	_, err := q.after(k, charge)
	return err
}

// force replaces an object's charge, whether or not it fits.
func (q *quota) force(k key, charge corev1.ResourceList) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used, _ = q.after(k, charge)
	q.charges[k] = charge
	if charge == nil {
		delete(q.charges, k)
	}
}

func (q *quota) release(k key) { q.force(k, nil) }

// releaseAllButBytes is for a pod that has finished, and is still stored.
func (q *quota) releaseAllButBytes(k key) {
	q.mu.Lock()
	size := q.charges[k][byteBudget]
	q.mu.Unlock()
	q.force(k, corev1.ResourceList{byteBudget: size})
}

// charge replaces an object's charge, unless that grows past the quota, and notes it on the host object.
func (q *quota) charge(k key, charge corev1.ResourceList, host client.Object) error {
	data, err := json.Marshal(charge)
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	used, err := q.after(k, charge)
	if err != nil {
		return err
	}
	q.used, q.charges[k] = used, charge
	host.GetAnnotations()[chargeAnnotation] = string(data)
	return nil
}

// chargeBytes is charge for an object that has changed only in size.
func (q *quota) chargeBytes(k key, size resource.Quantity, host client.Object) error {
	charge := corev1.ResourceList{}
	q.mu.Lock()
	maps.Copy(charge, q.charges[k])
	q.mu.Unlock()
	charge[byteBudget] = size
	return q.charge(k, charge, host)
}

// restore goes back to the charge that a host object has on it.
func (q *quota) restore(k key, host client.Object) {
	var charge corev1.ResourceList
	if json.Unmarshal([]byte(host.GetAnnotations()[chargeAnnotation]), &charge) == nil {
		q.force(k, charge)
	}
}

func podBytes(pod *corev1.Pod) resource.Quantity {
	return count(int64(pod.ObjectMeta.Size() + pod.Spec.Size()))
}

func (q *quota) podCharge(source *corev1.Pod) (corev1.ResourceList, error) {
	charge := corev1.ResourceList{corev1.ResourcePods: count(1), byteBudget: podBytes(source)}
	for prefix, list := range map[string]corev1.ResourceList{
		"requests.": helpers.PodRequests(source, helpers.PodResourcesOptions{ExcludeOverhead: true}),
		"limits.":   helpers.PodLimits(source, helpers.PodResourcesOptions{ExcludeOverhead: true}),
	} {
		for name, amount := range list {
			charge[corev1.ResourceName(prefix)+name] = amount
		}
	}
	// As with a ResourceQuota, a container that states nothing would be free and unbounded.
	for _, name := range []corev1.ResourceName{
		corev1.ResourceRequestsCPU, corev1.ResourceRequestsMemory, corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory,
	} {
		list, what, _ := strings.Cut(string(name), ".")
		unstated := func(r *corev1.ResourceRequirements) bool {
			if r == nil {
				return true
			}
			stated := r.Requests
			if list == "limits" {
				stated = r.Limits
			}
			return stated.Name(corev1.ResourceName(what), resource.DecimalSI).IsZero()
		}
		if _, limited := q.limits[name]; limited && unstated(source.Spec.Resources) &&
			slices.ContainsFunc(slices.Concat(source.Spec.InitContainers, source.Spec.Containers),
				func(c corev1.Container) bool { return unstated(&c.Resources) }) {
			return nil, translate.Refusal(fmt.Sprintf("the cluster has a quota of %s, so every container must state it", name))
		}
	}
	return charge, nil
}

func (s *Session) recount() {
	for kind := range s.host.stamped {
		for _, object := range s.hostObjects(kind) {
			s.quota.restore(keyOf(kind, object), object)
			if pod, isPod := object.(*corev1.Pod); isPod && translate.Finished(pod) {
				s.quota.releaseAllButBytes(keyOf(kind, object))
			}
		}
	}
}
