package syncer

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

var podsResource = corev1.Resource("pods")

func TestTheTenantReadsOnlyRefusals(t *testing.T) {
	hidden, a, b := errors.New("hidden"), translate.Refusal("a"), translate.Refusal("b")
	for name, c := range map[string]struct {
		err       error
		message   string
		transient bool
	}{
		"another error":          {err: hidden},
		"a wrapped refusal":      {err: fmt.Errorf("hidden: %w", a), message: "a"},
		"several":                {err: errors.Join(a, hidden, errors.Join(b, hidden), a), message: "a; b"},
		"the host's rejection":   {err: RefuseIfRejected(apierrors.NewForbidden(podsResource, "web", hidden), "fixed"), message: "fixed"},
		"a right that we lack":   {err: RefuseIfRejected(apierrors.NewForbidden(podsResource, "web", errors.New(`User "a" cannot create`)), "fixed")},
		"the host's failure":     {err: RefuseIfRejected(apierrors.NewInternalError(hidden), "fixed")},
		"a conflict":             {err: RefuseIfRejected(apierrors.NewConflict(podsResource, "web", hidden), "fixed"), transient: true},
		"a stale cache":          {err: ErrCacheBehind, transient: true},
		"that, and also refused": {err: errors.Join(ErrCacheBehind, a), message: "a"},
	} {
		if message, transient := RefusalMessage(c.err), isTransient(c.err); message != c.message || transient != c.transient {
			t.Errorf("%s: the message is %q, and transient is %t", name, message, transient)
		}
	}
}

func TestOnlyAnAPIServersAnswerShowsThatAnObjectIsGone(t *testing.T) {
	for name, c := range map[string]struct {
		err  error
		want bool
	}{
		"the object":    {apierrors.NewNotFound(podsResource, "web"), true},
		"its namespace": {apierrors.NewNotFound(corev1.Resource("namespaces"), "team"), false},
		"a proxy's 404": {apierrors.NewGenericServerResponse(http.StatusNotFound, http.MethodGet, podsResource, "web", "", 0, true), false},
		"no error":      {nil, false},
	} {
		if IsObjectNotFound(c.err, "web") != c.want {
			t.Errorf("%s: want %t", name, c.want)
		}
	}
}
