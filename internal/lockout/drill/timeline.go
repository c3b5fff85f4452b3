package drill

import (
	"fmt"
	"sync"
	"time"
)

// Event is one line of a timeline.
type Event struct {
	// Seconds counts from the loss.
	Seconds float64 `json:"seconds"`
	Message string  `json:"message"`
}

// timeline keeps the first of each event, between start and finish.
type timeline struct {
	observe func(Event)

	mu             sync.Mutex
	recording      bool
	began, changed time.Time
	seen           map[string]bool
	events         []Event
}

func newTimeline(observe func(Event)) *timeline {
	return &timeline{observe: observe, began: time.Now(), seen: map[string]bool{}}
}

func (t *timeline) start() {
	t.mu.Lock()
	t.recording, t.began, t.seen = true, time.Now(), map[string]bool{}
	t.mu.Unlock()
	t.progress("Every node is lost")
}

func (t *timeline) finish() []Event {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recording = false
	return t.events
}

func (t *timeline) note(format string, args ...any) (first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	event := Event{Seconds: time.Since(t.began).Round(100 * time.Millisecond).Seconds(), Message: fmt.Sprintf(format, args...) + "."}
	first, t.seen[event.Message] = !t.seen[event.Message], true
	if first && t.recording {
		t.events = append(t.events, event)
		t.observe(event)
	}
	return first
}

// progress is note for a step toward recovery.
func (t *timeline) progress(format string, args ...any) {
	if t.note(format, args...) {
		t.touch()
	}
}

// touch marks a step that is too small to show.
func (t *timeline) touch() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.changed = time.Now()
}

// quiet returns how long ago the last step was, and how long it took to get there.
func (t *timeline) quiet() (since, after time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Since(t.changed), t.changed.Sub(t.began)
}
