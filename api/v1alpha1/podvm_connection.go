package v1alpha1

// VMConnection is what a VM must know to be reached from its worker. Nothing in it is secret.
type VMConnection struct {
	// clientCertificate is the only one that the VM accepts, in PEM. Its key never leaves the worker.
	// +kubebuilder:validation:MaxLength=4096
	ClientCertificate string `json:"clientCertificate"`
	// initdataSHA256 is the digest of the initdata that the shim was given, which must be the pod's.
	// +optional
	// +kubebuilder:validation:MaxLength=64
	InitdataSHA256 string `json:"initdataSHA256,omitempty"`
	// network is the pod's interface, which the VM takes over.
	Network PodNetwork `json:"network"`
}

// PodNetwork is a pod's one IPv4 interface, and the VXLAN tunnel that carries it.
type PodNetwork struct {
	// interface is its name.
	// +kubebuilder:validation:MaxLength=15
	Interface string `json:"interface"`
	// address is the pod's, with its prefix length.
	// +kubebuilder:validation:MaxLength=18
	Address string `json:"address"`
	// mac is its hardware address.
	// +kubebuilder:validation:MaxLength=17
	MAC string `json:"mac"`
	// mtu is what it has on the worker.
	MTU int32 `json:"mtu"`
	// routes go through it.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	Routes []PodRoute `json:"routes,omitempty"`
	// neighbors are its permanent ARP entries.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	Neighbors []PodNeighbor `json:"neighbors,omitempty"`
	// workerAddress is the worker's end of the tunnel, with its prefix length.
	// +kubebuilder:validation:MaxLength=18
	WorkerAddress string `json:"workerAddress"`
	// tunnelID is the VXLAN network identifier.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=16777215
	TunnelID int32 `json:"tunnelID"`
	// tunnelPort is the UDP port at both ends.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	TunnelPort int32 `json:"tunnelPort"`
}

// PodRoute is one route of a pod.
type PodRoute struct {
	// destination is a prefix.
	// +kubebuilder:validation:MaxLength=18
	Destination string `json:"destination"`
	// gateway is empty for a route on the link.
	// +optional
	// +kubebuilder:validation:MaxLength=15
	Gateway string `json:"gateway,omitempty"`
	// protocol says what made the route.
	// +kubebuilder:validation:Enum=static;boot;dhcp;kernel
	Protocol string `json:"protocol"`
	// scope is the route's.
	// +optional
	// +kubebuilder:validation:Enum=universe;site;link;host;nowhere
	Scope string `json:"scope,omitempty"`
}

// PodNeighbor is one ARP entry of a pod.
type PodNeighbor struct {
	// address is the neighbor's.
	// +kubebuilder:validation:MaxLength=15
	Address string `json:"address"`
	// mac is its hardware address.
	// +kubebuilder:validation:MaxLength=17
	MAC string `json:"mac"`
}
