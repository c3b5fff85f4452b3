package v1alpha1

import (
	"cmp"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A VMPool is Ready when all of these are true.
const (
	// ConditionAdmission says that the API server sends the pool's pods to Narthex.
	ConditionAdmission = "Admission"
	// ConditionRuntimeClass says that the class exists and is this pool's alone.
	ConditionRuntimeClass = "RuntimeClass"
	// ConditionProvider says that the provider answers, and has what the pool names.
	ConditionProvider = "Provider"
)

// VMPoolStatus is the observed state of a VMPool.
type VMPoolStatus struct {
	// observedGeneration is the generation that this status describes.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// used counts the pods that hold a slot, the VMs that have outlived their pods, and the unknown VMs.
	// +optional
	Used VMUsage `json:"used"`
	// unknownVMs counts the VMs that have this cluster's mark, but that it cannot show it asked for.
	// Narthex never deletes them by itself; "narthex sweep" does.
	// +optional
	UnknownVMs int32 `json:"unknownVMs,omitempty"`
	// waiting counts the pods at the gate.
	// +optional
	Waiting int32 `json:"waiting"`
	// nodes counts the workers that carry the pool.
	// +optional
	Nodes int32 `json:"nodes"`
	// conditions are Ready, Admission, RuntimeClass and Provider.
	// +optional
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// VMUsage is a number of VMs and their sums.
type VMUsage struct {
	// vms is how many there are.
	VMs int64 `json:"vms"`
	// vcpus is the sum of their vCPUs.
	VCPUs int64 `json:"vcpus"`
	// memoryMiB is the sum of their memory.
	MemoryMiB int64 `json:"memoryMiB"`
}

// PoolsByClass returns the pool that serves each runtime class. Of two, that is the older.
func PoolsByClass(pools []VMPool) map[string]*VMPool {
	byClass := map[string]*VMPool{}
	for i := range pools {
		pool, rival := &pools[i], byClass[pools[i].Spec.RuntimeClassName]
		if rival == nil || cmp.Or(pool.CreationTimestamp.Compare(rival.CreationTimestamp.Time), cmp.Compare(pool.Name, rival.Name)) < 0 {
			byClass[pool.Spec.RuntimeClassName] = pool
		}
	}
	return byClass
}
