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

func (t *tour) hostTenant(ctx context.Context) error {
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
	seen, err := pods.Create(ctx, newPod(metav1.NamespaceDefault, "web"), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	actual := newPod(translate.HostNamespace(tenant.Object, seen.Namespace), seen.Name)
	if err := eventually(ctx, func() (err error) {
		if seen, err = pods.Get(ctx, actual.Name, metav1.GetOptions{}); err != nil || seen.Status.Phase != corev1.PodRunning {
			return cmp.Or(err, errors.New("the tenant's pod does not run"))
		}
		return t.client.Get(ctx, client.ObjectKeyFromObject(actual), actual)
	}); err != nil {
		return err
	}
	if len(seen.Status.InitContainerStatuses) > 0 || len(actual.Status.InitContainerStatuses) == 0 {
		return errors.New("the sidecar is missing on the host, or shows in the tenant")
	}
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
		fmt.Fprintf(table, "%s:\t%s\t%s\n", row.name, cmp.Or(row.of(seen), "-"), row.of(actual))
	}
	err = table.Flush()
	t.show("%s", &text)
	return cmp.Or(err, pods.Delete(ctx, seen.Name, metav1.DeleteOptions{}))
}

func containerNames(pod *corev1.Pod) string {
	var names []string
	for _, status := range append(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses...) {
		names = append(names, status.Name)
	}
	return strings.Join(names, ", ")
}
