package syncer

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

type objectOf[T any] interface {
	*T
	client.Object
}

// pair returns an object's two sides. If the host's belongs to an object that is gone,
// pair deletes it and returns neither, and the watch brings the key back.
func pair[T any, P objectOf[T]](ctx context.Context, s *Session, k key) (source, host P, err error) {
	at := s.onHost(k)
	source = cached[T](s.watched[k.kind], k.namespace, k.name)
	host = cached[T](s.host.stamped[k.kind], at.Namespace, at.Name)
	switch {
	case host != nil && !s.owns(k.kind, host):
		return source, nil, nil
	case host == nil && source == nil:
		s.quota.release(k)
	case host != nil && (source == nil || source.GetUID() != translate.SourceUID(host)):
		gone, err := s.confirmGone(ctx, k, P(new(T)), translate.SourceUID(host))
		if gone && host.GetDeletionTimestamp() == nil {
			err = s.deleteOnHost(ctx, host)
		}
		return nil, nil, err
	}
	return source, host, nil
}

// place creates an object on the host, and adopts nothing that is there.
func place[T any, P objectOf[T]](ctx context.Context, s *Session, k key, wanted P, refused string) error {
	err := s.prepare(ctx, k.namespace)
	if err == nil {
		err = fromHost(s.host.Live.Create(ctx, wanted), refused)
	}
	// A Service's address is checked before its name, so any refusal may be about our own.
	if there := P(new(T)); (apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err)) && s.host.Live.Get(ctx, s.onHost(k), there) == nil {
		if s.owns(k.kind, there) {
			return nil // the watch brings it
		}
		err = notAvailable(k)
	}
	if safeText(err) != "" {
		s.quota.release(k)
	}
	return err
}
