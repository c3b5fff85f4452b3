package integration

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/test/harness"
)

const unreachable = "failed calling webhook"

func TestAnOutageHoldsUpOnlyWhatAPolicyMatches(t *testing.T) {
	f, bystander := newFixture(t), newFixture(t)
	f.enforce(pinStep)
	pod := f.pod("p")
	pod.Finalizers = []string{"example.com/hold"}
	f.must(f.Create(t.Context(), pod))
	harness.Contains(t, narthexExits(t, 0, "status"), "1 of 1 in force")

	f.stopNarthex()
	f.awaitError(unreachable)
	bystander.admit(bystander.pod("p"))
	f.must(f.patch(pod, "", "metadata: {finalizers: null}"))
	if f.patch(pod, "", "spec: {containers: [{name: app, image: other}]}") == nil {
		t.Error("an image was changed unchecked")
	}
	harness.Contains(t, narthexExits(t, 1, "status", "-o", "json"), `"healthy": false`, unreachable)

	f.must(f.Delete(t.Context(), f.policy("")))
	harness.Contains(t, narthexExits(t, 0, "repair"), "Updated")
	f.awaitPool("")
}

func TestSuspendWorksWhileNarthexIsDownAndOutlastsASync(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep)
	start := f.stopNarthex()
	f.awaitError(unreachable)
	narthexExits(t, 0, "suspend", f.name, "--for", "1h", "--reason", "bad sidecar")
	f.awaitPool("")

	start()
	f.must(f.sync("steps: [{uses: nodeSelector, with: {labels: {pool: synced}}}]"))
	f.AwaitPolicy(t, f.name, v1alpha1.ReasonSuspended)
	f.awaitPool("")
	f.awaitEvent(v1alpha1.ReasonSuspended, "lab-admin suspended the policy")
	harness.Contains(t, narthexExits(t, 0, "status"), f.name+": suspended by lab-admin")

	harness.Contains(t, narthexExits(t, 0, "resume", f.name), "is resumed")
	harness.Contains(t, narthexExits(t, 0, "resume", f.name), "is not suspended")
	f.awaitPool("synced")
	record := f.AwaitPolicy(t, f.name, v1alpha1.ReasonActive).Status.Suspensions[0]
	want(f, []string{record.By, record.Reason, record.ResumedBy}, []string{"lab-admin", "bad sidecar", "lab-admin"})
	harness.Contains(t, narthexExits(t, 1, "suspend", "no-such-policy", "--for", "1h"), "not found")
}

func TestASuspensionEndsByItself(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep)
	narthexExits(t, 0, "suspend", f.name, "--for", "6s")
	f.awaitPool("")
	f.awaitPool("sandbox")

	f.stopNarthex()
	narthexExits(t, 0, "suspend", f.name, "--for", "6s")
	f.awaitPool("")
	f.awaitError(unreachable)
}

func TestClearedWebhookConfigurationsAreRestored(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep)
	f.must(f.Patch(t.Context(),
		harness.Parse(t, "{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: narthex}}"),
		client.RawPatch("application/merge-patch+json", []byte(`{"webhooks":null}`))))
	harness.Eventually(t, "the webhooks", func() error {
		configurations, err := registration.Read(t.Context(), f)
		return errors.Join(err, harness.Expect(len(configurations.Mutating.Webhooks) > 0, configurations.Mutating))
	})
	f.awaitPool("sandbox")
}

func TestDeletingTheCertificateRotatesItWithoutAFailedRequest(t *testing.T) {
	f := newFixture(t)
	f.enforce(pinStep)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "narthex-secrets", Name: certs.SecretName}}
	f.Reload(t, secret)
	old := certs.FromSecret(secret).Current.Cert
	f.must(f.Delete(t.Context(), secret))
	harness.Eventually(t, "the old certificate to be retired", func() error {
		want(f, f.admit(f.pod("p")).Spec.NodeSelector["pool"], "sandbox")
		configurations, err := registration.Read(t.Context(), f)
		trusted := configurations.Trusted()
		return errors.Join(err, harness.Expect(trusted != nil && !bytes.Contains(trusted, old), string(trusted)))
	})
	f.admit(f.pod("p"))
}

func TestAReplicaIsNotReadyUntilItHasThePolicies(t *testing.T) {
	f := newFixture(t)
	grant := func(name string, groups ...string) {
		named := metav1.ObjectMeta{Name: f.name + name}
		f.Add(t, &rbacv1.ClusterRole{
			ObjectMeta: named,
			Rules:      []rbacv1.PolicyRule{{APIGroups: groups, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch"}}},
		})
		f.Add(t, &rbacv1.ClusterRoleBinding{
			ObjectMeta: named,
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: named.Name},
			Subjects:   []rbacv1.Subject{{Kind: "User", Name: f.name}},
		})
	}
	grant("-rest", "", "node.k8s.io", "scheduling.k8s.io", "admissionregistration.k8s.io", "coordination.k8s.io")
	self, err := os.Executable()
	f.must(err)
	second, err := cluster.Launch(t.Context(), self, "--as="+f.name)
	f.must(err)
	defer second.Kill()
	f.must(second.Await(t.Context(), func(context.Context) error {
		log, err := os.ReadFile(second.Log)
		return errors.Join(err,
			harness.Expect(bytes.Contains(log, []byte("podpolicies.narthex.dev is forbidden")), "no failed listing yet"))
	}))
	harness.Contains(t, fetch(t, http.DefaultClient, http.MethodGet, "http://"+second.HealthAddress+"/readyz", ""), "failed")
	grant("-policies", "narthex.dev")
	f.must(second.Await(t.Context(), second.Ready))
}

func TestWithAClientCAOnlyItsClientsAreServed(t *testing.T) {
	second, err := cluster.Serve(t.Context(), "--client-ca-file="+cluster.CAFile())
	harness.Must(t, err)
	defer second.Kill()
	configurations, err := registration.Read(t.Context(), harness.NewClient(t, cluster.Config))
	harness.Must(t, err)
	call := func(cert, key []byte) error {
		c, err := rest.HTTPClientFor(&rest.Config{
			TLSClientConfig: rest.TLSClientConfig{CAData: configurations.Trusted(), CertData: cert, KeyData: key},
		})
		harness.Must(t, err)
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+second.WebhookAddress, nil)
		harness.Must(t, err)
		response, err := c.Do(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}
	harness.Must(t, call(cluster.Config.CertData, cluster.Config.KeyData))
	if call(nil, nil) == nil {
		t.Error("a client with no certificate was served")
	}
}
