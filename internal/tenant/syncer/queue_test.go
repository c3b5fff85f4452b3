package syncer

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestAQueueReportsEachNewErrorAndEachFailedRepairOnce(t *testing.T) {
	notified := 0
	q := newQueue("", slog.New(slog.DiscardHandler), func() { notified++ })
	defer q.keys.ShutDown()
	failedRepair := RepairError(errors.New("forbidden"), "NetworkPolicy", client.ObjectKey{Namespace: "a", Name: "b"})
	for i, step := range []struct {
		err               error
		isNew             bool
		missing, notified int
	}{
		{ErrCacheBehind, false, 0, 0},
		{failedRepair, true, 0, 0},
		{failedRepair, false, 1, 1},
		{failedRepair, false, 1, 1},
		{nil, false, 0, 2},
		{failedRepair, true, 0, 2},
		{errors.New("another"), true, 0, 2},
	} {
		isNew := q.recordResult(Key{}, step.err)
		if missing := q.failedRepairs.Values(); isNew != step.isNew || len(missing) != step.missing || notified != step.notified {
			t.Errorf("step %d: isNew is %t, with %q missing and %d notifications", i, isNew, missing, notified)
		}
	}
}

func TestAPanicFailsOnlyItsOwnKey(t *testing.T) {
	err := syncSafely(t.Context(), Key{}, func(context.Context, Key) error { panic("malformed") })
	if err == nil || !strings.Contains(err.Error(), "malformed") {
		t.Errorf("got %v", err)
	}
}
