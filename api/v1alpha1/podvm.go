package v1alpha1

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PodVMKind is the kind of a PodVM.
const PodVMKind = "PodVM"

// PodVM is the record of one sandbox's VM. It is written before the cloud is
// called, and goes only when the cloud says that the VM is gone. Creating one
// asks for a VM, and deleting it stops the VM.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,categories=narthex
// +kubebuilder:subresource:status
// +kubebuilder:validation:XValidation:rule="self.metadata.name == self.spec.pod.uid + '-' + (size(self.spec.sandboxID) > 12 ? self.spec.sandboxID.substring(0, 12) : self.spec.sandboxID)",message="the name must be the pod's UID, a dash, and the first 12 characters of the sandbox id"
// +kubebuilder:selectablefield:JSONPath=`.spec.nodeName`
// +kubebuilder:printcolumn:name=Namespace,type=string,JSONPath=`.spec.pod.namespace`
// +kubebuilder:printcolumn:name=Pod,type=string,JSONPath=`.spec.pod.name`
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=`.status.phase`
// +kubebuilder:printcolumn:name=Address,type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name=Node,type=string,priority=1,JSONPath=`.spec.nodeName`
// +kubebuilder:printcolumn:name=Instance,type=string,priority=1,JSONPath=`.status.instanceID`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.message`
type PodVM struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which sandbox the VM is for.
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="is immutable"
	Spec PodVMSpec `json:"spec"`

	// status is the controller's account of the VM.
	// +optional
	Status PodVMStatus `json:"status,omitzero"`
}

// PodVMName returns the one name that a sandbox's record may have.
func PodVMName(pod types.UID, sandboxID string) string {
	return fmt.Sprintf("%s-%.12s", pod, sandboxID)
}

// UserDataSecretPrefix and a record's name make the name of its Secret.
const UserDataSecretPrefix = "podvm-"

// UserDataSecret names the Secret that holds the VM's user data, under the key "user-data".
func (v *PodVM) UserDataSecret() string { return UserDataSecretPrefix + v.Name }

// PodVMSpec is a request for a VM. Its size comes from the admitted pod, not from here.
type PodVMSpec struct {
	// pod is the pod that the sandbox belongs to.
	Pod PodRef `json:"pod"`
	// sandboxID is the container runtime's.
	// +kubebuilder:validation:MaxLength=128
	// +kubebuilder:validation:Pattern=`^[a-z0-9]+$`
	SandboxID string `json:"sandboxID"`
	// nodeName is the worker that the pod is bound to.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	NodeName string `json:"nodeName"`
	// requestedAt orders the sandboxes of one pod. Only the latest keeps a VM.
	RequestedAt metav1.MicroTime `json:"requestedAt"`
	// connection is written by the node's agent. Without it the VM gets no pod VM configuration.
	// +optional
	Connection *VMConnection `json:"connection,omitempty"`
}

// PodRef names one pod, and no later one of its name.
type PodRef struct {
	// namespace is the pod's.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9][-a-z0-9]*$`
	Namespace string `json:"namespace"`
	// name is the pod's.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9][-.a-z0-9]*$`
	Name string `json:"name"`
	// uid is the pod's.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=64
	UID types.UID `json:"uid"`
}

// VMPhase is where a VM is in its life.
type VMPhase string

// The phases, in order.
const (
	// VMPending waits for room under the limits.
	VMPending VMPhase = "Pending"
	// VMReserved is counted, and has not been asked of the cloud.
	VMReserved VMPhase = "Reserved"
	// VMCreating may exist, and has no address yet.
	VMCreating VMPhase = "Creating"
	// VMRunning has an address.
	VMRunning VMPhase = "Running"
	// VMDeleting may still exist.
	VMDeleting VMPhase = "Deleting"
	// VMFailed does not exist and never will. Its record stays to say why.
	VMFailed VMPhase = "Failed"
)

// Counts reports whether a record in this phase counts against the limits.
func (p VMPhase) Counts() bool { return p != "" && p != VMPending && p != VMFailed }

// PodVMStatus is the observed state of a PodVM.
type PodVMStatus struct {
	// phase is Pending, Reserved, Creating, Running, Deleting or Failed.
	// +optional
	Phase VMPhase `json:"phase,omitempty"`
	// message says why the VM waits, fails or goes.
	// +optional
	Message string `json:"message,omitempty"`
	// pool is the VMPool that the VM counts against.
	// +optional
	Pool string `json:"pool,omitempty"`
	// tenant is the tenant of the pod's namespace, if it has one.
	// +optional
	Tenant string `json:"tenant,omitempty"`
	// shape is what was asked of the cloud.
	// +optional
	Shape VMShape `json:"shape,omitzero"`
	// nodeBootID tells whether the worker has rebooted since.
	// +optional
	NodeBootID string `json:"nodeBootID,omitempty"`
	// startedAt is when the cloud was first called. The boot deadline counts from it.
	// +optional
	StartedAt *metav1.Time `json:"startedAt,omitempty"`
	// unsureUntil is the time until which the VM may exist although the cloud does not show it.
	// +optional
	UnsureUntil *metav1.MicroTime `json:"unsureUntil,omitempty"`
	// instanceID is the cloud's name for the VM.
	// +optional
	InstanceID string `json:"instanceID,omitempty"`
	// address is the VM's private IP address.
	// +optional
	Address string `json:"address,omitempty"`
	// cloudIdentity stands for the credentials with which the running VM was last seen. Others may be of
	// another account, so their failure to find the VM does not show that it is gone.
	// +optional
	CloudIdentity string `json:"cloudIdentity,omitempty"`
	// serverCertificate is what the VM proves itself with, in PEM. Its key is only in the user data.
	// +optional
	ServerCertificate string `json:"serverCertificate,omitempty"`
	// agentReport is the last of the agent's reports that the pod has been told of.
	// +optional
	AgentReport string `json:"agentReport,omitempty"`
}

// VMShape is the size and kind of one VM.
type VMShape struct {
	// vcpus is how many it has.
	VCPUs int64 `json:"vcpus"`
	// memoryMiB is how much it has.
	MemoryMiB int64 `json:"memoryMiB"`
	// gpus is how many it has.
	// +optional
	GPUs int64 `json:"gpus,omitempty"`
	// instanceType is empty for a pool without types.
	// +optional
	InstanceType string `json:"instanceType,omitempty"`
	// image is empty for the provider's own.
	// +optional
	Image string `json:"image,omitempty"`
}

// PodVMList is a list of PodVMs.
//
// +kubebuilder:object:root=true
type PodVMList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []PodVM `json:"items"`
}
