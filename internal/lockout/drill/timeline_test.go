package drill

import (
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"
)

func TestARecoveryStallsOnceTheControllersHadTimeToRetry(t *testing.T) {
	const timeout = 20 * time.Second
	for name, test := range map[string]struct{ lastProgress, extra, stallsAfter time.Duration }{
		"early":              {time.Second, 0, timeout},
		"as backoffs grow":   {50 * time.Second, 0, 50 * time.Second},
		"late":               {time.Hour, 0, 3 * timeout},
		"with hanging calls": {time.Second, requestTimeout, timeout + requestTimeout},
	} {
		clock := clocktesting.NewFakeClock(time.Now())
		line := newTimeline(clock, func(Event) {})
		line.start()
		clock.Step(test.lastProgress)
		line.progress("A step")
		clock.Step(test.stallsAfter)
		line.progress("A step") // a repeated event is no progress
		early := line.stalled(timeout, test.extra)
		clock.Step(time.Second)
		if events := line.finish(); early || !line.stalled(timeout, test.extra) || events[len(events)-1].Seconds != test.lastProgress.Seconds() {
			t.Errorf("%s: stalled early: %t; events: %v", name, early, events)
		}
	}
}
