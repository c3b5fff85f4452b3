package controller

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/syncer"
)

func TestReadyCondition(t *testing.T) {
	reserving := &metav1.Condition{Type: syncer.ConditionRangeReserved, Reason: syncer.ReasonReserving}
	reserved := metav1.Condition{Type: syncer.ConditionRangeReserved, Reason: "Reserved"}
	for name, c := range map[string]struct {
		before          []metav1.Condition
		hold            *v1alpha1.TenantHold
		err             error
		seen            observation
		reason, message string
		endsSession     bool
	}{
		"syncing":              {reason: "Syncing"},
		"with kept claims":     {seen: observation{keptClaims: 2}, reason: "Syncing", message: "2 kept claims"},
		"reading":              {err: syncer.ErrReading, reason: "Reading"},
		"stale":                {err: syncer.ErrStale, reason: "Reading", endsSession: true},
		"too large":            {err: fmt.Errorf("pods: %w", syncer.ErrTooLarge), reason: "TooLarge", message: "raise", endsSession: true},
		"too new":              {err: errUnsupported, reason: "Unsupported", endsSession: true},
		"a very long error":    {err: errors.New(strings.Repeat("x", 1e5)), reason: "Unreachable", message: "xxx"},
		"on hold":              {hold: &v1alpha1.TenantHold{Count: 3}, reason: "OnHold", message: "narthex tenant resume acme"},
		"missing objects":      {seen: observation{missing: []string{"a", "b"}}, reason: "MissingObjects", message: "such as a"},
		"a probe's error wins": {err: errors.New("timeout"), seen: observation{missing: []string{"a"}}, reason: "Unreachable"},
		"first reservation":    {seen: observation{serviceRange: reserving}, reason: "Reading"},
		"later reservation":    {before: []metav1.Condition{reserved}, seen: observation{serviceRange: reserving}, reason: "Syncing"},
	} {
		t.Run(name, func(t *testing.T) {
			tenant := &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: "acme", Generation: 7}}
			tenant.Status.Conditions, c.seen.probe = c.before, new(resultOf(c.hold, c.err))
			setStatus(tenant, c.seen)
			ready := meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionReady)
			if ready.Reason != c.reason || (ready.Status == metav1.ConditionTrue) != (c.reason == "Syncing") || ready.ObservedGeneration != 7 ||
				!strings.Contains(ready.Message, c.message) || len(ready.Message) > maxMessageLength {
				t.Errorf("got %+v", ready)
			}
			if got := c.seen.probe.endsSession(); got != c.endsSession {
				t.Errorf("ends the session: %t", got)
			}
		})
	}
}

func TestAHoldStaysUntilBothSidesAreCompared(t *testing.T) {
	tenant := &v1alpha1.Tenant{Status: v1alpha1.TenantStatus{Hold: &v1alpha1.TenantHold{ID: "1"}}}
	for _, err := range []error{syncer.ErrReading, errors.New("timeout"), nil} {
		setStatus(tenant, observation{probe: new(resultOf(nil, err))})
		if (tenant.Status.Hold == nil) != (err == nil) {
			t.Errorf("after the error %v, the hold is %v", err, tenant.Status.Hold)
		}
	}
}

func TestSupportedVersions(t *testing.T) {
	for version, want := range map[string]bool{
		"v1.30.0": true, "v1.37.9-eks-1": true, "v1.38.0-alpha.1": false, "v2.0.0": false, "": false, "latest": false,
	} {
		if got := isSupported(version); got != want {
			t.Errorf("%q: got %t", version, got)
		}
	}
}
