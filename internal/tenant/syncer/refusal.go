package syncer

import (
	"errors"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const refusedReason = "Refused"

// safeText returns the parts of err that are meant for the tenant.
func safeText(err error) string {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		var parts []string
		for _, each := range joined.Unwrap() {
			if text := safeText(each); text != "" && !slices.Contains(parts, text) {
				parts = append(parts, text)
			}
		}
		return strings.Join(parts, "; ")
	}
	refusal, _ := errors.AsType[translate.Refusal](err)
	return string(refusal)
}

func (s *Session) tell(k key, err error) {
	text := safeText(err)
	if text == "" {
		return
	}
	if object := s.source(k); object != nil {
		version := "v1"
		if k.kind == sliceKind {
			version = "discovery.k8s.io/v1"
		}
		about := &corev1.ObjectReference{
			APIVersion: version, Kind: string(k.kind), Namespace: k.namespace, Name: k.name, UID: object.GetUID(),
		}
		s.events.Eventf(about, corev1.EventTypeWarning, refusedReason, "%.1000s", text)
	}
}

// fromHost gives a host's refusal fixed words for the tenant. Its own are for the operator's log.
func fromHost(err error, words string) error {
	if apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) || apierrors.IsForbidden(err) && !strings.Contains(err.Error(), " cannot ") {
		return errors.Join(translate.Refusal(words), err)
	}
	return err
}
