package lockout

import (
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/seal"
)

// How long each kind of client waits for a write.
const (
	requestDeadline   = 34 * time.Second
	heartbeatDeadline = 10 * time.Second
	electionDeadline  = 5 * time.Second
)

const (
	newNodeName   = "new-node"
	kubeletUser   = "system:node:" + newNodeName
	bootstrapUser = "system:bootstrap:token"
	bootstrappers = "system:bootstrappers"
	podCollector  = "system:serviceaccount:kube-system:pod-garbage-collector"
	kubeSystem    = metav1.NamespaceSystem
)

// write is one request that a restart cannot do without.
type write struct {
	// purpose completes "it needs to".
	purpose  string
	deadline time.Duration
	admission.Attributes
}

type target struct {
	resource    schema.GroupVersionResource
	subresource string
	kind        schema.GroupVersionKind
}

func targetOf(version schema.GroupVersion, resource, kind string) target {
	return target{resource: version.WithResource(resource), kind: version.WithKind(kind)}
}

func (t target) sub(name string) target {
	t.subresource = name
	return t
}

var (
	podTarget     = targetOf(corev1.SchemeGroupVersion, "pods", "Pod")
	bindingTarget = targetOf(corev1.SchemeGroupVersion, "pods", "Binding").sub("binding")
	nodeTarget    = targetOf(corev1.SchemeGroupVersion, "nodes", "Node")
	secretTarget  = targetOf(corev1.SchemeGroupVersion, "secrets", "Secret")
	leaseTarget   = targetOf(coordinationv1.SchemeGroupVersion, "leases", "Lease")
	sliceTarget   = targetOf(discoveryv1.SchemeGroupVersion, "endpointslices", "EndpointSlice")
	csrTarget     = targetOf(certificatesv1.SchemeGroupVersion, "certificatesigningrequests", "CertificateSigningRequest")
	reviewTarget  = targetOf(authorizationv1.SchemeGroupVersion, "subjectaccessreviews", "SubjectAccessReview")
	tokenTarget   = target{
		corev1.SchemeGroupVersion.WithResource("serviceaccounts"), "token", authenticationv1.SchemeGroupVersion.WithKind("TokenRequest"),
	}
)

type apiObject interface {
	runtime.Object
	metav1.Object
}

func (t target) write(operation admission.Operation, object apiObject, username, purpose string) *write {
	var created, old runtime.Object
	if operation != admission.Delete {
		created = object
	}
	if operation != admission.Create {
		old = object
	}
	object.GetObjectKind().SetGroupVersionKind(t.kind)
	return &write{purpose: purpose, deadline: requestDeadline, Attributes: admission.NewAttributesRecord(
		created, old, t.kind, object.GetNamespace(), object.GetName(), t.resource, t.subresource, operation, nil, false,
		requester(username))}
}

func (w *write) within(deadline time.Duration) *write {
	w.deadline = deadline
	return w
}

func controller(name string) string { return "system:serviceaccount:kube-system:" + name }

func requester(name string) user.Info {
	groups := []string{user.AllAuthenticated}
	switch {
	case name == kubeletUser:
		groups = append(groups, user.NodesGroup)
	case name == bootstrapUser:
		groups = append(groups, bootstrappers)
	case strings.HasPrefix(name, controller("")):
		groups = append(groups, "system:serviceaccounts", "system:serviceaccounts:kube-system")
	}
	return &user.DefaultInfo{Name: name, Groups: groups}
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func leaderWrite(component string) *write {
	lease := &coordinationv1.Lease{ObjectMeta: named(kubeSystem, component)}
	return leaseTarget.write(admission.Update, lease, "system:"+component, "renew its leader Lease").within(electionDeadline)
}

func controllerManagerWrites() []*write {
	token := &authenticationv1.TokenRequest{ObjectMeta: named(kubeSystem, "replicaset-controller")}
	return []*write{
		leaderWrite("kube-controller-manager"),
		tokenTarget.write(admission.Create, token, user.KubeControllerManager, "get tokens for its controllers"),
	}
}

func nodeWrites(labels map[string]string) []*write {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: newNodeName, Labels: labels}}
	lease := &coordinationv1.Lease{ObjectMeta: named(corev1.NamespaceNodeLease, newNodeName)}
	csr := &certificatesv1.CertificateSigningRequest{
		ObjectMeta: named("", "csr"),
		Spec:       certificatesv1.CertificateSigningRequestSpec{SignerName: certificatesv1.KubeAPIServerClientKubeletSignerName},
	}
	return []*write{
		csrTarget.write(admission.Create, csr, bootstrapUser, "ask for a certificate"),
		reviewTarget.write(admission.Create, &authorizationv1.SubjectAccessReview{}, controller("certificate-controller"),
			"have its right to a certificate reviewed"),
		csrTarget.sub("approval").write(admission.Update, csr, controller("certificate-controller"), "have its certificate approved"),
		csrTarget.sub("status").write(admission.Update, csr, controller("certificate-controller"), "have its certificate signed"),
		nodeTarget.write(admission.Create, node, kubeletUser, "register"),
		nodeTarget.sub("status").write(admission.Update, node, kubeletUser, "report that it is ready").within(heartbeatDeadline),
		leaseTarget.write(admission.Create, lease, kubeletUser, "create its Lease").within(heartbeatDeadline),
		leaseTarget.write(admission.Update, lease, kubeletUser, "renew its Lease").within(heartbeatDeadline),
		nodeTarget.write(admission.Update, node, controller("node-controller"), "have its not-ready taint removed"),
	}
}

func (c *Cluster) writesOf(w *workload) []*write {
	sealable := c.sealable(w)
	pod := sealable.Pod(seal.Sample)
	running := *pod
	running.Name, running.Spec.NodeName = finalName(pod), newNodeName
	var writes []*write
	if w.Kind != "DaemonSet" {
		writes = append(writes,
			podTarget.sub("status").write(admission.Update, &running, podCollector, "have its lost pod reported as failed"))
	}
	if w.Kind == "StatefulSet" {
		// Other controllers replace a failed pod that merely lingers. This one needs its name.
		writes = append(writes, podTarget.write(admission.Delete, &running, podCollector, "have its lost pod deleted"))
	}
	writes = append(writes, podTarget.write(admission.Create, pod, sealable.Creator(), "create its pod"))
	if pod.Spec.NodeName == "" {
		binding := &corev1.Binding{
			ObjectMeta: named(pod.Namespace, running.Name), Target: corev1.ObjectReference{Kind: "Node", Name: newNodeName},
		}
		writes = append(writes, bindingTarget.write(admission.Create, binding, user.KubeScheduler, "have its pod bound to a node"))
	}
	if poddefault.UsesToken(&pod.Spec) {
		token := &authenticationv1.TokenRequest{ObjectMeta: named(pod.Namespace, pod.Spec.ServiceAccountName)}
		writes = append(writes, tokenTarget.write(admission.Create, token, kubeletUser, "get a token for its pod"))
	}
	return append(writes, podTarget.sub("status").write(admission.Update, &running, kubeletUser, "have its pod reported as ready"))
}

func (s *service) writes() []*write {
	slice := &discoveryv1.EndpointSlice{ObjectMeta: named(s.Namespace, s.Name+"-xxxxx"), AddressType: discoveryv1.AddressTypeIPv4}
	slice.Labels = labels.Merge(s.meta.Labels, labels.Set{
		discoveryv1.LabelServiceName: s.Name, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io",
	})
	const purpose = "publish its new pods' addresses"
	return []*write{
		sliceTarget.write(admission.Update, slice, controller("endpointslice-controller"), purpose),
		sliceTarget.write(admission.Create, slice, controller("endpointslice-controller"), purpose),
	}
}
