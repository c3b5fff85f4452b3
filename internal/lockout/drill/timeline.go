package drill

import (
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/narthex-dev/narthex/internal/lockout/prose"
)

// Event is one line of a timeline.
type Event struct {
	// Seconds is the time since the loss.
	Seconds float64 `json:"seconds"`
	Message string  `json:"message"`
}

// timeline records each distinct event once, between start and finish. It also tracks when the recovery last made progress.
type timeline struct {
	clock   clock.PassiveClock
	observe func(Event)

	mu                    sync.Mutex
	recording             bool
	started, lastProgress time.Time
	seen                  map[string]bool
	events                []Event
}

func newTimeline(c clock.PassiveClock, observe func(Event)) *timeline {
	return &timeline{clock: c, observe: observe, started: c.Now(), seen: map[string]bool{}}
}

func (t *timeline) start() {
	t.mu.Lock()
	t.recording, t.started, t.seen = true, t.clock.Now(), map[string]bool{}
	t.mu.Unlock()
	t.progress("Every node is lost")
}

func (t *timeline) finish() []Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recording = false
	return t.events
}

// note records an event, and reports whether it is new.
func (t *timeline) note(format string, args ...any) (isNew bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	event := Event{Seconds: t.clock.Since(t.started).Round(100 * time.Millisecond).Seconds(), Message: prose.Sentence(format, args...)}
	isNew, t.seen[event.Message] = !t.seen[event.Message], true
	if isNew && t.recording {
		t.events = append(t.events, event)
		t.observe(event)
	}
	return isNew
}

// progress records an event that is a step toward recovery.
func (t *timeline) progress(format string, args ...any) {
	if t.note(format, args...) {
		t.markProgress()
	}
}

// markProgress is for a step that is too small to show.
func (t *timeline) markProgress() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastProgress = t.clock.Now()
}

// stalled reports whether there has been no progress for longer than the controllers need to retry.
// They double their backoff, so the next try may take as long as the recovery has so far: up to three times timeout.
func (t *timeline) stalled(timeout, extra time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	backoff := min(t.lastProgress.Sub(t.started), 3*timeout)
	return t.clock.Since(t.lastProgress) > max(timeout, backoff)+extra
}
