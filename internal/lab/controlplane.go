package lab

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"

	"github.com/narthex-dev/narthex/internal/lab/binaries"
)

// ServiceRange holds the cluster IPs.
const ServiceRange = "10.96.0.0/16"

func (o Options) services() netip.Prefix {
	return cmp.Or(o.tenantServices, netip.MustParsePrefix(ServiceRange))
}

// noEgress sends what the API server would dial in the cluster to a socket that
// does not exist. The addresses of simulated pods may belong to somebody's real network.
const noEgress = `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection:
    proxyProtocol: HTTPConnect
    transport:
      uds: {udsName: the-lab-has-no-pod-network}
`

func (c *Cluster) startControlPlane(ctx context.Context, o Options) error {
	host := cmp.Or(o.Address, loopback)
	ports, err := FreeAddresses(ctx, loopback, 3)
	if err != nil {
		return err
	}
	api := netip.AddrPortFrom(host, ports[2].Port())
	c.server = "https://" + api.String()
	if err := c.writeCredentials(host, o.services().Addr().Next()); err != nil {
		return err
	}
	c.restart = func(ctx context.Context) error { return c.startPrograms(ctx, o, ports[0], ports[1], api) }
	return c.restart(ctx)
}

func (c *Cluster) startPrograms(ctx context.Context, o Options, etcd, etcdPeers, api netip.AddrPort) (err error) {
	c.etcdURL = "https://" + etcd.String()
	if c.etcd, err = c.startEtcd(o, c.etcdURL, "https://"+etcdPeers.String()); err != nil {
		return err
	}
	if err := c.etcd.Await(ctx, listening(etcd)); err != nil {
		return err
	}
	if err := c.startAPIServer(ctx, o, c.etcdURL, api); err != nil {
		return err
	}
	if err = c.StartControllerManager(); err == nil && !o.tenantServices.IsValid() {
		err = c.StartScheduler()
	}
	if err != nil {
		return err
	}
	return c.ControllerManager.Await(ctx, func(ctx context.Context) error {
		_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (c *Cluster) writeCredentials(host, clusterIP netip.Addr) error {
	// One certificate serves for etcd, and for the API server as a server and as a client.
	server, err := c.issueCertificate("kube-apiserver", []string{"system:masters"}, loopback.String(), host.String(), clusterIP.String())
	if err != nil {
		return err
	}
	tokenKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	for name, data := range map[string][]byte{
		"ca.crt":      c.ca.Cert,
		"server.crt":  server.Cert,
		"server.key":  server.Key,
		"tokens.key":  tokenKey,
		"egress.yaml": []byte(noEgress),
	} {
		if err := os.WriteFile(c.path(name), data, 0o600); err != nil {
			return err
		}
	}
	if c.Kubeconfig, err = c.AddUser("lab-admin", "system:masters"); err != nil {
		return err
	}
	if c.Config, err = clientcmd.BuildConfigFromFlags("", c.Kubeconfig); err != nil {
		return err
	}
	c.Config.QPS = -1
	c.Client, err = kubernetes.NewForConfig(c.Config)
	return err
}

// startEtcd demands certificates, since other users of the machine can reach loopback.
func (c *Cluster) startEtcd(o Options, clientURL, peerURL string) (*Process, error) {
	return c.Run(binaries.Etcd, o.Programs[binaries.Etcd], "--data-dir="+etcdDir,
		"--listen-client-urls="+clientURL, "--advertise-client-urls="+clientURL,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL,
		"--cert-file=server.crt", "--key-file=server.key", "--trusted-ca-file=ca.crt", "--client-cert-auth",
		"--peer-cert-file=server.crt", "--peer-key-file=server.key", "--peer-trusted-ca-file=ca.crt", "--peer-client-cert-auth")
}

func (c *Cluster) startAPIServer(ctx context.Context, o Options, etcdURL string, address netip.AddrPort) error {
	args := []string{
		"--bind-address=" + address.Addr().String(),
		"--advertise-address=" + address.Addr().String(),
		fmt.Sprint("--secure-port=", address.Port()),
		"--etcd-servers=" + etcdURL,
		"--etcd-cafile=ca.crt",
		"--etcd-certfile=server.crt",
		"--etcd-keyfile=server.key",
		"--tls-cert-file=server.crt",
		"--tls-private-key-file=server.key",
		"--client-ca-file=ca.crt",
		"--kubelet-client-certificate=server.crt",
		"--kubelet-client-key=server.key",
		"--kubelet-preferred-address-types=InternalIP",
		"--service-account-key-file=tokens.key",
		"--service-account-signing-key-file=tokens.key",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-cluster-ip-range=" + o.services().String(),
		"--authorization-mode=Node,RBAC",
		"--allow-privileged",
	}
	for _, name := range o.AdmissionPlugins {
		args = append(args, "--enable-admission-plugins="+name)
	}
	// Before 1.34 the API is alpha or absent, and Narthex does not use it.
	if !o.NoMutatingPolicies && c.Version.AtLeast(version.MajorMinor(1, 34)) {
		args = append(args, "--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
	}
	switch {
	case o.Address.IsValid():
		args = append(args, "--enable-aggregator-routing")
	case o.DialServices:
		args = append(args, "--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.96.0.0/16")
	default:
		args = append(args, "--enable-aggregator-routing", "--endpoint-reconciler-type=none", "--egress-selector-config-file=egress.yaml")
	}
	var err error
	if c.APIServer, err = c.Run(binaries.APIServer, o.Programs[binaries.APIServer], args...); err != nil {
		return err
	}
	return c.APIServer.Await(ctx, func(ctx context.Context) error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
}

// StartScheduler starts a scheduler, at first or after Scheduler was killed. args override the lab's own flags.
func (c *Cluster) StartScheduler(args ...string) (err error) {
	c.Scheduler, err = c.startController(binaries.Scheduler, args...)
	return err
}

// StartControllerManager is StartScheduler for the controller manager.
func (c *Cluster) StartControllerManager(args ...string) (err error) {
	c.ControllerManager, err = c.startController(binaries.ControllerManager, append([]string{
		"--use-service-account-credentials", "--service-account-private-key-file=tokens.key", "--root-ca-file=ca.crt",
		"--node-monitor-period=1s",
	}, args...)...)
	return err
}

func (c *Cluster) startController(name string, args ...string) (*Process, error) {
	kubeconfig, err := c.AddUser("system:" + name)
	if err != nil {
		return nil, err
	}
	return c.Run(name, c.programs[name],
		append([]string{
			"--kubeconfig=" + kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200", "--kube-api-burst=400",
		}, args...)...)
}

func listening(address netip.AddrPort) func(context.Context) error {
	return func(ctx context.Context) error {
		connection, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
		if err != nil {
			return err
		}
		return connection.Close()
	}
}
