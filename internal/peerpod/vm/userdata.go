package vm

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/poddefault"
	"github.com/narthex-dev/narthex/internal/peerpod/guest"
)

const userDataKey = "user-data"

func (c *Controller) secretOf(record *v1alpha1.PodVM) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: c.Clouds.SecretNamespace, Name: record.UserDataSecret()}}
}

// userData keeps the document in a Secret, so that every attempt sends the same one.
// One that is there already is used as it is.
func (c *Controller) userData(ctx context.Context, record *v1alpha1.PodVM, pool *v1alpha1.VMPool) ([]byte, error) {
	secret := c.secretOf(record)
	err := c.Live.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	if apierrors.IsNotFound(err) {
		if mayHaveVM(record) && record.Status.ServerCertificate != "" {
			return nil, refusal("The VM's user data has been deleted, and the VM may have keys that cannot be made again.")
		}
		if secret.Data, err = c.compose(ctx, record, pool); err != nil {
			return nil, err
		}
		secret.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: v1alpha1.GroupVersion.String(), Kind: v1alpha1.PodVMKind, Name: record.Name, UID: record.UID,
		}}
		secret.Immutable = new(true)
		err = c.Live.Create(ctx, secret)
	}
	if err != nil {
		return nil, fmt.Errorf("keeping the user data: %w", err)
	}
	record.Status.ServerCertificate = string(secret.Data[corev1.TLSCertKey])
	return secret.Data[userDataKey], nil
}

// SecretDeleted keeps a deleted Secret for its record's next reconcile, and returns the request for that.
func (c *Controller) SecretDeleted(_ context.Context, secret client.Object) []reconcile.Request {
	name, isUserData := strings.CutPrefix(secret.GetName(), v1alpha1.UserDataSecretPrefix)
	if !isUserData {
		return nil
	}
	c.deletedSecrets.Store(name, secret)
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Name: name}}}
}

// restoreUserData puts back a Secret that was deleted while its record is in use.
func (c *Controller) restoreUserData(ctx context.Context, record *v1alpha1.PodVM) error {
	kept, deleted := c.deletedSecrets.Load(record.Name)
	if !deleted {
		return nil
	}
	last := kept.(*corev1.Secret)
	ofAnotherRecord := slices.ContainsFunc(last.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == v1alpha1.PodVMKind && owner.UID != record.UID
	})
	if !ofAnotherRecord {
		secret := last.DeepCopy()
		secret.ResourceVersion = ""
		if err := c.Live.Create(ctx, secret); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("restoring the user data: %w", err)
		}
	}
	c.deletedSecrets.CompareAndDelete(record.Name, kept)
	return nil
}

// compose takes from the agent only what the worker alone can know.
func (c *Controller) compose(ctx context.Context, record *v1alpha1.PodVM, pool *v1alpha1.VMPool) (map[string][]byte, error) {
	if record.Spec.Connection == nil {
		return map[string][]byte{userDataKey: []byte("#cloud-config\n")}, nil
	}
	pod := &corev1.Pod{}
	if err := c.Live.Get(ctx, podKey(record), pod); err != nil {
		return nil, err
	}
	if pod.UID != record.Spec.Pod.UID {
		return nil, refusal("The pod is gone.")
	}
	secrets, secretsErr := c.pullSecrets(ctx, record, pod)
	server, keyErr := guest.NewKeyPair(x509.ExtKeyUsageServerAuth)
	if err := cmp.Or(secretsErr, keyErr); err != nil {
		return nil, err
	}
	auth, unparsed, authErr := guest.Auth(secrets)
	for _, name := range unparsed {
		c.skipSecret(record, name, "it is not a Docker configuration")
	}
	initdata, initdataErr := guest.Initdata(cmp.Or(pod.Annotations[guest.InitdataAnnotation], pool.Spec.Guest.Initdata),
		record.Spec.Connection.InitdataSHA256)
	document, err := guest.Boot{
		Pod:          record.Spec.Pod,
		Connection:   *record.Spec.Connection,
		Server:       server,
		Auth:         auth,
		Initdata:     initdata,
		ScratchSpace: pool.Spec.Guest.ScratchSpace,
	}.UserData()
	if err := cmp.Or(authErr, initdataErr, err); err != nil {
		return nil, refusal(fmt.Sprintf("The VM cannot be configured: %v.", err))
	}
	return map[string][]byte{userDataKey: document, corev1.TLSCertKey: []byte(server.Certificate)}, nil
}

// pullSecrets returns the service account's, and then the pod's.
func (c *Controller) pullSecrets(ctx context.Context, record *v1alpha1.PodVM, pod *corev1.Pod) (secrets []*corev1.Secret, err error) {
	account := &corev1.ServiceAccount{}
	err = c.Live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: poddefault.ServiceAccount(pod)}, account)
	if client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	refs := slices.DeleteFunc(account.ImagePullSecrets, func(ref corev1.LocalObjectReference) bool {
		return slices.Contains(pod.Spec.ImagePullSecrets, ref)
	})
	for _, ref := range append(refs, pod.Spec.ImagePullSecrets...) {
		if ref.Name == "" {
			continue
		}
		secret := &corev1.Secret{}
		switch err := c.Live.Get(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: ref.Name}, secret); {
		case apierrors.IsNotFound(err):
			c.skipSecret(record, ref.Name, "there is no such Secret")
		case apierrors.IsForbidden(err):
			c.skipSecret(record, ref.Name, "the namespace is not in Narthex's agent.pullSecretNamespaces")
		case err != nil:
			return nil, err
		default:
			secrets = append(secrets, secret)
		}
	}
	return secrets, nil
}

func (c *Controller) skipSecret(record *v1alpha1.PodVM, name, why string) {
	c.tell(record, corev1.EventTypeWarning, "PullSecretSkipped",
		fmt.Sprintf("The VM does not get the pull secret %.100s, because %s.", name, why))
}
