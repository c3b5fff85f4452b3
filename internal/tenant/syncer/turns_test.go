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
			lastStep, want  time.Duration
		}{
			{"a flood by itself", 0, backlog, time.Second, 0},
			{"a quiet tenant", 1, 0, time.Second, 0},
			{"another quiet tenant", 0, backlog - 1, time.Second, 0},
			{"the flood's first worker", 0, backlog, time.Millisecond, restFactor * time.Millisecond},
			{"its second", 1, backlog, time.Millisecond, rightOfWay - restFactor*time.Millisecond},
			{"its third, with the quiet ones done", 2, backlog, time.Millisecond, 0},
			{"a quiet tenant again", 0, 0, 0, 0},
			{"the flood's first worker, after a slow step", 0, backlog, time.Minute, rightOfWay},
		} {
			start := time.Now()
			shared.giveWay(t.Context(), step.worker, step.lastStep, func() int { return step.waiting })
			shared.begin(step.waiting)
			if time.Since(start) != step.want {
				t.Errorf("%s waited %v, want %v", step.what, time.Since(start), step.want)
			}
		}
	})
}
