package v1alpha1

import corev1 "k8s.io/api/core/v1"

// The names by which Narthex marks other objects.
const (
	// VMResource is one slot for a peer pod on a worker.
	VMResource corev1.ResourceName = "kata.peerpods.io/vm"
	// VMGate is the scheduling gate at which a peer pod waits for a slot.
	VMGate = "narthex.dev/vm-slot"
	// VMPoolLabel names the pool of a peer pod, and of a RuntimeClass that Narthex made.
	VMPoolLabel = "narthex.dev/vm-pool"
	// ResourcesAnnotation holds, as JSON, the resources that a peer pod's author wrote.
	ResourcesAnnotation = "vm.narthex.dev/resources"
	// ReleasedAnnotation is when a peer pod was given its slot.
	ReleasedAnnotation = "vm.narthex.dev/released-at"
	// AgentReportAnnotation is how an agent tells a PodVM's pod that the sandbox is AgentReady, or why it is not.
	AgentReportAnnotation = "vm.narthex.dev/agent-report"
	// AgentReady is the report that the VM has been reached.
	AgentReady = "Ready"
	// TenantLabel names the tenant that a Namespace belongs to.
	TenantLabel = "narthex.dev/tenant"
	// ChainedAnnotation is how many containers a tenant's pod had when the syncer ran the chain on it.
	ChainedAnnotation = "tenant.narthex.dev/chained"
	// VMFinalizer keeps a PodVM until its VM is gone, and a VMPool until its PodVMs are.
	VMFinalizer = "narthex.dev/vms"
)
