// Package health has the type in which each part reports to "narthex status".
package health

// State is the result of one check.
type State string

// The states, best first.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failed  State = "failed"
)

// Check is one fact about an install.
type Check struct {
	Name    string `json:"name"`
	State   State  `json:"state"`
	Message string `json:"message"`
}

// Of returns a Check.
func Of(name string, state State, message string) Check {
	return Check{Name: name, State: state, Message: message}
}
