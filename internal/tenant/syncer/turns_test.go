package syncer

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAFloodGivesWayButIsNeverStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared turns
		for _, step := range []struct {
			what            string
			worker, waiting int
			want            time.Duration
		}{
			{"a flood by itself", 1, backlog, 0},
			{"a quiet tenant", 1, 0, 0},
			{"another quiet tenant", 2, backlog - 1, 0},
			{"the flood's first worker", 0, backlog, 0},
			{"its second", 1, backlog, rightOfWay},
			{"its third, with the quiet ones done", 2, backlog, 0},
		} {
			start := time.Now()
			shared.giveWay(t.Context(), step.worker, func() int { return step.waiting })
			shared.begin(step.waiting)
			if time.Since(start) != step.want {
				t.Errorf("%s waited %v, want %v", step.what, time.Since(start), step.want)
			}
		}
	})
}
