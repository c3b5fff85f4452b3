package syncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

var errBehind = errors.New("the cache is behind")

// source returns the tenant's object from the cache, or nil.
func (s *Session) source(k key) client.Object {
	return cachedObject(s.watched[k.kind], k.namespace, k.name)
}

// hostObject returns the host's object from the cache, or nil if there is none of this tenant's.
func (s *Session) hostObject(k key) client.Object {
	at := s.onHost(k)
	if host := cachedObject(s.host.stamped[k.kind], at.Namespace, at.Name); host != nil && s.owns(k.kind, host) {
		return host
	}
	return nil
}

func (s *Session) hostObjects(kind translate.Kind) []client.Object {
	return slices.DeleteFunc(indexed[client.Object](s.host.stamped[kind], byTenant, s.tenant.ID),
		func(host client.Object) bool { return !s.owns(kind, host) })
}

func keyOf(kind translate.Kind, host client.Object) key {
	if kind == namespaceKind {
		return key{kind: kind, name: host.GetAnnotations()[translate.NamespaceAnnotation]}
	}
	return key{kind, host.GetAnnotations()[translate.NamespaceAnnotation], translate.TenantName(kind, host.GetName())}
}

func (s *Session) owns(kind translate.Kind, host client.Object) bool {
	if kind == namespaceKind {
		return host.GetName() == s.tenant.HostNamespace(keyOf(kind, host).name) && host.GetLabels()[translate.IDLabel] == s.tenant.ID
	}
	return translate.Owns(s.tenant.Tenant, host)
}

func notAvailable(k key) error {
	return translate.Refusal(fmt.Sprintf("the name of %s %s is not available", k.kind, k.name))
}

// place creates an object on the host, and adopts nothing that is there.
func (s *Session) place(ctx context.Context, k key, wanted client.Object, refused string) (err error) {
	defer func() {
		if safeText(err) != "" {
			s.quota.release(k)
		}
	}()
	if err := s.prepare(ctx, k.namespace); err != nil {
		return err
	}
	if service, isService := wanted.(*corev1.Service); isService {
		err = s.createAtReservedAddress(ctx, service)
	} else {
		err = s.host.Live.Create(ctx, wanted)
	}
	// A Service's address is checked before its name, so any refusal may be about our own.
	if apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err) {
		there := wanted.DeepCopyObject().(client.Object)
		there.SetLabels(nil)
		if s.host.Live.Get(ctx, s.onHost(k), there) == nil {
			if s.owns(k.kind, there) {
				return nil // the watch brings it
			}
			return notAvailable(k)
		}
	}
	return fromHost(err, refused)
}

// removeOrphan deletes a host object that holds no data, if the tenant's is gone. empty is an object of its kind.
func (s *Session) removeOrphan(ctx context.Context, k key, host, empty client.Object) error {
	if host.GetDeletionTimestamp() != nil {
		return nil
	}
	if err := s.confirmGone(ctx, k, empty, translate.SourceUID(host)); err != nil {
		return err
	}
	return s.deleteOnHost(ctx, host)
}

// confirmGone returns nil only if the tenant's API server says that it lacks the object, since a cache miss
// never justifies a delete. With a UID, a newer object of that name also counts as gone.
func (s *Session) confirmGone(ctx context.Context, k key, empty client.Object, uid types.UID) error {
	err := s.live.Get(ctx, k.inTenant(), empty)
	if isMissing(err, k.name) || err == nil && uid != "" && empty.GetUID() != uid {
		return nil
	}
	return cmp.Or(err, errBehind)
}

// isMissing tells an API server's answer from the 404 of something that stands in its place.
func isMissing(err error, name string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) && status.ErrStatus.Details != nil &&
		status.ErrStatus.Details.Name == name
}

// deleteOnHost first makes sure that the tenant has not been restored or wiped, which is the other reason why an object could be gone.
func (s *Session) deleteOnHost(ctx context.Context, object client.Object) error {
	if _, err := s.verifyCheckpoint(ctx); err != nil {
		return err
	}
	return deleteExactly(ctx, s.host.Live, object)
}

func (s *Session) deleteInTenant(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	return deleteExactly(ctx, s.live, object, options...)
}

// deleteExactly deletes no newer object of the same name.
func deleteExactly(ctx context.Context, c client.Client, object client.Object, options ...client.DeleteOption) error {
	return client.IgnoreNotFound(c.Delete(ctx, object.DeepCopyObject().(client.Object),
		append(options, client.Preconditions{UID: new(object.GetUID())})...))
}
