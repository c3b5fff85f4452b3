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

const namespaces corev1.ResourceName = "namespaces"

// quota is for a whole tenant, which no ResourceQuota can be. It counts the tenant's own
// figures, so that what a policy adds neither costs the tenant nor shows.
type quota struct {
	most corev1.ResourceList

	mu      sync.Mutex
	used    corev1.ResourceList
	charges map[key]corev1.ResourceList
}

func count(n int64) resource.Quantity { return *resource.NewQuantity(n, resource.DecimalSI) }

func newQuota(given corev1.ResourceList) *quota {
	q := &quota{
		most: corev1.ResourceList{
			corev1.ResourcePods:                   count(1000),
			corev1.ResourceServices:               count(100),
			corev1.ResourcePersistentVolumeClaims: count(50),
			namespaces:                            count(50),
		},
		used: corev1.ResourceList{}, charges: map[key]corev1.ResourceList{},
	}
	maps.Copy(q.most, given.DeepCopy())
	for name := range q.most {
		q.used[name] = count(0)
	}
	return q
}

func (q *quota) total() corev1.ResourceList {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.used.DeepCopy()
}

// set replaces an object's charge. Unless forced, it refuses one that grows past the quota.
func (q *quota) set(k key, charge corev1.ResourceList, forced bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	next := q.used.DeepCopy()
	for _, name := range slices.Sorted(maps.Keys(q.most)) {
		sum := next[name]
		sum.Sub(q.charges[k][name])
		sum.Add(charge[name])
		if most := q.most[name].DeepCopy(); !forced && sum.Cmp(q.used[name]) > 0 && sum.Cmp(most) > 0 {
			return translate.Refusal(fmt.Sprintf("the cluster's quota of %s %s is used up", &most, name))
		}
		next[name] = sum
	}
	q.used, q.charges[k] = next, charge
	if charge == nil {
		delete(q.charges, k)
	}
	return nil
}

func (q *quota) release(k key) { _ = q.set(k, nil, true) } // a forced change cannot fail

// charge takes from the quota, and notes that on the host object.
func (q *quota) charge(k key, charge corev1.ResourceList, host client.Object) error {
	data, err := json.Marshal(charge)
	if err != nil {
		return err
	}
	host.GetAnnotations()[chargeAnnotation] = string(data)
	return q.set(k, charge, false)
}

// restore goes back to the charge that a host object has on it.
func (q *quota) restore(k key, host client.Object) {
	var charge corev1.ResourceList
	if json.Unmarshal([]byte(host.GetAnnotations()[chargeAnnotation]), &charge) == nil {
		_ = q.set(k, charge, true)
	}
}

func (q *quota) chargePod(k key, source, host *corev1.Pod) error {
	charge := corev1.ResourceList{corev1.ResourcePods: count(1)}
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
		if _, limited := q.most[name]; limited && unstated(source.Spec.Resources) &&
			slices.ContainsFunc(slices.Concat(source.Spec.InitContainers, source.Spec.Containers),
				func(c corev1.Container) bool { return unstated(&c.Resources) }) {
			return translate.Refusal(fmt.Sprintf("the cluster has a quota of %s, so every container must state it", name))
		}
	}
	return q.charge(k, charge, host)
}

func (s *Session) recount() {
	for kind, informer := range s.host.stamped {
		for _, object := range indexed[client.Object](informer, byTenant, s.tenant.ID) {
			if pod, isPod := object.(*corev1.Pod); s.owns(kind, object) && (!isPod || !translate.Finished(pod)) {
				s.quota.restore(keyOf(kind, object), object)
			}
		}
	}
}
