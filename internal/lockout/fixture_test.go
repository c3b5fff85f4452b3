package lockout_test

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/internal/pki"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func doc(format string, args ...any) string { return "---\n" + fmt.Sprintf(format, args...) + "\n" }

// workload is called name, has the label app=name, and runs in namespace.
func workload(kind, namespace, name string, spec ...string) string {
	return doc(`{apiVersion: apps/v1, kind: %s, metadata: {namespace: %s, name: %s}, spec: {replicas: 2, template: {metadata: {labels: {app: %[3]s}}, spec: {%s}}}}`,
		kind, namespace, name, strings.Join(withDefault(spec, "containers: [{name: c, image: i}]"), ", "))
}

func withDefault(members []string, member string) []string {
	key, _, _ := strings.Cut(member, ":")
	if slices.ContainsFunc(members, func(m string) bool { return strings.HasPrefix(m, key+":") }) {
		return members
	}
	return append(members, member)
}

func service(namespace, name string) string {
	return doc("{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: %s}, spec: {selector: {app: %[2]s}}}", namespace, name)
}

// server is a Namespace, a Deployment and a Service, all called name.
func server(name string, spec ...string) string {
	return doc("{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", name) + workload("Deployment", name, name, spec...) +
		service(name, name)
}

// webhook is served by server(name), unless members say otherwise.
func webhook(kind, name string, members ...string) string {
	return doc("{apiVersion: admissionregistration.k8s.io/v1, kind: %sWebhookConfiguration, metadata: {name: %s}, webhooks: [{name: %[2]s.example.com, %s}]}",
		kind, name, strings.Join(withDefault(members, fmt.Sprintf("clientConfig: {service: {namespace: %s, name: %[1]s}}", name)), ", "))
}

func guard(members ...string) string { return webhook("Validating", "guard", members...) }

func on(operation, resource string) string {
	return fmt.Sprintf("rules: [{operations: [%q], apiGroups: ['*'], apiVersions: ['*'], resources: [%q]}]", operation, resource)
}

var newPods = on("CREATE", "pods")

func except(namespaces ...string) string {
	return "namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [" +
		strings.Join(namespaces, ", ") + "]}]}"
}

func when(expression string) string {
	return fmt.Sprintf("matchConditions: [{name: c, expression: %q}]", expression)
}

func grant(namespace, rules string) string {
	return doc("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [%s]}", namespace, rules) +
		doc(`{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %s}, roleRef: {kind: ClusterRole, name: %[1]s},
  subjects: [{kind: ServiceAccount, namespace: %[1]s, name: default}]}`, namespace)
}

func networkPlugin(hostNetwork bool) string {
	return workload("DaemonSet", "kube-system", "net", fmt.Sprint("hostNetwork: ", hostNetwork),
		"volumes: [{name: v, hostPath: {path: /etc/cni/net.d}}]",
		"containers: [{name: c, volumeMounts: [{name: v, mountPath: /v}]}]")
}

func expiring(t *testing.T, in time.Duration) string {
	t.Helper()
	pair, err := pki.SelfSigned(pki.Request{NotAfter: now.Add(in)})
	if err != nil {
		t.Fatal(err)
	}
	return "clientConfig: {service: {namespace: guard, name: guard}, caBundle: " +
		base64.StdEncoding.EncodeToString(pair.Cert) + "}"
}

func parse(t *testing.T, source string) []*manifest.Object {
	t.Helper()
	objects, err := manifest.ReadObjects([]string{"-"}, strings.NewReader(source))
	if err != nil {
		t.Fatal(err)
	}
	return objects
}

func check(t *testing.T, objects []*manifest.Object, o lockout.Options) *lockout.Result {
	t.Helper()
	cluster := lockout.NewCluster()
	if err := cluster.AddFiles(objects, "default"); err != nil {
		t.Fatal(err)
	}
	o.Now = now
	result, err := cluster.Check(o)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// summary has each finding's kind and all its words.
func summary(r *lockout.Result) string {
	var text strings.Builder
	for _, f := range r.Findings {
		fmt.Fprintf(&text, "[%s] %s\n", f.Kind, f.Message)
		for _, step := range f.Steps {
			fmt.Fprintln(&text, step.Message)
		}
	}
	return text.String()
}
