package guest

// forwarderConfig is apf.json.
type forwarderConfig struct {
	Network    podNetwork `json:"pod-network"`
	Namespace  string     `json:"pod-namespace"`
	Name       string     `json:"pod-name"`
	ServerKey  string     `json:"tls-server-key"`
	ServerCert string     `json:"tls-server-cert"`
	ClientCA   string     `json:"tls-client-ca"`
	MinVersion string     `json:"tls-min-version"`
}

type podNetwork struct {
	Address       string     `json:"podip"`
	MAC           string     `json:"pod-hw-addr"`
	Interface     string     `json:"interface"`
	WorkerAddress string     `json:"worker-node-ip"`
	TunnelType    string     `json:"tunnel-type"`
	Routes        []route    `json:"routes"`
	Neighbors     []neighbor `json:"neighbors"`
	MTU           int32      `json:"mtu"`
	Port          int32      `json:"vxlan-port"`
	ID            int32      `json:"vxlan-id"`
}

// route omits empty fields, because the forwarder refuses a file with an empty protocol or scope.
type route struct {
	Destination string `json:"dst"`
	Gateway     string `json:"gw,omitempty"`
	Device      string `json:"dev"`
	Protocol    string `json:"protocol,omitempty"`
	Scope       string `json:"scope,omitempty"`
}

type neighbor struct {
	Address string `json:"ip"`
	MAC     string `json:"hw-addr"`
	Device  string `json:"dev"`
	State   string `json:"state"`
}

func (b Boot) forwarder() forwarderConfig {
	n := b.Connection.Network
	network := podNetwork{
		Address: n.Address, MAC: n.MAC, Interface: n.Interface, MTU: n.MTU,
		WorkerAddress: n.WorkerAddress, TunnelType: "vxlan", Port: n.TunnelPort, ID: n.TunnelID,
	}
	for _, r := range n.Routes {
		network.Routes = append(network.Routes, route{
			Destination: r.Destination, Gateway: r.Gateway, Device: n.Interface, Protocol: r.Protocol, Scope: r.Scope,
		})
	}
	for _, each := range n.Neighbors {
		network.Neighbors = append(network.Neighbors,
			neighbor{Address: each.Address, MAC: each.MAC, Device: n.Interface, State: "permanent"})
	}
	return forwarderConfig{
		Network: network, Namespace: b.Pod.Namespace, Name: b.Pod.Name,
		ServerKey: b.Server.Key, ServerCert: b.Server.Certificate, ClientCA: b.Connection.ClientCertificate, MinVersion: "VersionTLS13",
	}
}
