package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

func (t *tour) addTenant(ctx context.Context) error {
	tenant, err := t.cluster.StartTenant(ctx, 1)
	if err != nil {
		return err
	}
	t.tenant = tenant
	tenant.Object.Spec.Isolation.NamespaceLabels = map[string]string{"tier": "untrusted", "pool": "sandbox"}
	if err := t.cluster.Register(ctx, tenant); err != nil {
		return err
	}
	pods := tenant.Client.CoreV1().Pods(metav1.NamespaceDefault)
	inTenant, err := pods.Create(ctx, newPod(metav1.NamespaceDefault, "web"), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	onHost := newPod(translate.HostNamespace(tenant.Object, inTenant.Namespace), inTenant.Name)
	if err := eventually(ctx, func() (err error) {
		if inTenant, err = pods.Get(ctx, onHost.Name, metav1.GetOptions{}); err != nil {
			return err
		}
		if inTenant.Status.Phase != corev1.PodRunning {
			return errors.New("the tenant's pod is not running")
		}
		return t.client.Get(ctx, client.ObjectKeyFromObject(onHost), onHost)
	}); err != nil {
		return err
	}
	if len(inTenant.Status.InitContainerStatuses) > 0 || len(onHost.Status.InitContainerStatuses) == 0 {
		return errors.New("the sidecar is missing on the host, or shows in the tenant")
	}
	t.show("%s", comparePods(inTenant, onHost))
	return pods.Delete(ctx, inTenant.Name, metav1.DeleteOptions{})
}

// comparePods returns a table of a tenant's pod beside its copy on the host.
func comparePods(inTenant, onHost *corev1.Pod) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\tthe tenant sees\tthe host runs")
	for _, row := range []struct {
		name string
		of   func(*corev1.Pod) string
	}{
		{"namespace", func(p *corev1.Pod) string { return p.Namespace }},
		{"pool", func(p *corev1.Pod) string { return p.Spec.NodeSelector["pool"] }},
		{"runtime class", func(p *corev1.Pod) string { return ptr.Deref(p.Spec.RuntimeClassName, "") }},
		{"containers", containerNames},
		{"status", func(p *corev1.Pod) string { return string(p.Status.Phase) + " on " + p.Spec.NodeName }},
	} {
		fmt.Fprintf(table, "%s:\t%s\t%s\n", row.name, cmp.Or(row.of(inTenant), "-"), row.of(onHost))
	}
	table.Flush()
	return text.String()
}

func containerNames(pod *corev1.Pod) string {
	var names []string
	for _, status := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
		names = append(names, status.Name)
	}
	return strings.Join(names, ", ")
}
