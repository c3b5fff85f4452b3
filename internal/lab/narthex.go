package lab

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

//go:embed installed/*.yaml
var installed embed.FS

// Install creates what the chart would, apart from Narthex's own pods and their rights. It leaves what exists.
func (c *Cluster) Install(ctx context.Context) error {
	named := metav1.ObjectMeta{Name: "narthex"}
	objects := []client.Object{
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "narthex-secrets"}},
		&rbacv1.ClusterRole{ObjectMeta: named}, // it grants nothing here, but shows that Narthex is installed
		&admissionv1.MutatingWebhookConfiguration{ObjectMeta: named},
		&admissionv1.ValidatingWebhookConfiguration{ObjectMeta: named},
	}
	files, err := fs.Glob(installed, "installed/*")
	if err != nil {
		return err
	}
	for _, file := range files {
		data, err := installed.ReadFile(file)
		if err != nil {
			return err
		}
		for document := range bytes.SplitSeq(bytes.TrimPrefix(data, []byte("---\n")), []byte("\n---\n")) {
			object := &unstructured.Unstructured{}
			if err := yaml.Unmarshal(document, object); err != nil {
				return fmt.Errorf("reading %s: %w", file, err)
			}
			objects = append(objects, object)
		}
	}
	writer, err := client.New(c.Config, client.Options{})
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := writer.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("installing %s: %w", object.GetName(), err)
		}
	}
	return c.APIServer.Await(ctx, func(context.Context) (err error) {
		for _, kind := range []string{v1alpha1.PodPolicyKind, v1alpha1.VMPoolKind, v1alpha1.PodVMKind, v1alpha1.TenantKind} {
			_, missing := writer.RESTMapper().RESTMapping(v1alpha1.GroupVersion.WithKind(kind).GroupKind(), v1alpha1.GroupVersion.Version)
			err = errors.Join(err, missing)
		}
		return err
	})
}

// Replica is one running "narthex serve".
type Replica struct {
	*Process
	WebhookAddress, MetricsAddress, HealthAddress, ProxyAddress string
}

// Serve starts the running binary as a replica, with any plugins that it has,
// and returns once it is ready. args override the lab's own flags.
func (c *Cluster) Serve(ctx context.Context, args ...string) (*Replica, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	replica, err := c.Launch(ctx, self, args...)
	if err != nil {
		return nil, err
	}
	return replica, replica.Await(ctx, replica.Ready)
}

// TakeOver is Serve for a replica that leads at once, whatever the old leader is doing.
func (c *Cluster) TakeOver(ctx context.Context, args ...string) (*Replica, error) {
	vacate := []byte(`{"spec":{"holderIdentity":""}}`)
	_, err := c.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Patch(ctx, "narthex", types.MergePatchType, vacate,
		metav1.PatchOptions{})
	if err != nil {
		return nil, err
	}
	return c.Serve(ctx, args...)
}

// Launch starts a replica from the given binary and does not wait for it.
func (c *Cluster) Launch(ctx context.Context, binary string, args ...string) (*Replica, error) {
	addresses, err := FreeAddresses(ctx, loopback, 4)
	if err != nil {
		return nil, err
	}
	// The admission policies know Narthex by the name that the chart gives it.
	kubeconfig, err := c.AddUser("system:serviceaccount:kube-system:narthex", "system:masters")
	if err != nil {
		return nil, err
	}
	r := &Replica{
		WebhookAddress: addresses[0].String(),
		MetricsAddress: addresses[1].String(),
		HealthAddress:  addresses[2].String(),
		ProxyAddress:   addresses[3].String(),
	}
	r.Process, err = c.Run("narthex", binary, append([]string{
		"serve", "--kubeconfig=" + kubeconfig, "--drain-delay=0s", "--webhook-url=https://" + r.WebhookAddress,
		"--webhook-address=" + r.WebhookAddress, "--metrics-address=" + r.MetricsAddress, "--health-address=" + r.HealthAddress,
		"--proxy-address=" + r.ProxyAddress, "--proxy-advertise-address=" + r.ProxyAddress,
	}, args...)...)
	return r, err
}

// Ready returns nil if the replica passes its readiness probe.
func (r *Replica) Ready(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.HealthAddress+"/readyz", nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the readiness probe says %s", response.Status)
	}
	return nil
}
