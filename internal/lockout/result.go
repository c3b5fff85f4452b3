package lockout

// Verdict is the answer to "does this cluster restart?".
type Verdict string

// The verdicts, worst first.
const (
	// Locks means that something never comes back.
	Locks Verdict = "locks"
	// AtRisk means that it locks if calls to dead webhooks hang.
	AtRisk Verdict = "at-risk"
	// Unknown means that the answer depends on something that cannot be seen.
	Unknown Verdict = "unknown"
	// Recovers means that everything comes back.
	Recovers Verdict = "recovers"
	// Warning is the level of a finding that does not bear on the verdict.
	Warning Verdict = "warning"
)

// Result is the outcome of a check.
type Result struct {
	Verdict Verdict `json:"verdict"`
	// Loss says which nodes were lost.
	Loss     string    `json:"loss"`
	Findings []Finding `json:"findings"`
	// Down lists what never comes back, if the verdict is locks or at-risk.
	Down []Subject `json:"down,omitempty"`
	// StartOrder has a wave for each set of things that come up together.
	StartOrder [][]Subject `json:"startOrder,omitempty"`
	// OtherWorkloads counts the workloads that nothing waits for.
	OtherWorkloads int          `json:"otherWorkloads"`
	Assumptions    []Assumption `json:"assumptions,omitempty"`

	dependencies func() []Step
}

// Graph is what waits for what: in a cluster that recovers everything, and in
// any other the steps of the findings.
func (r *Result) Graph() (steps []Step) {
	if r.dependencies != nil {
		return r.dependencies()
	}
	for _, f := range r.Findings {
		steps = append(steps, f.Steps...)
	}
	return steps
}

// Finding is one reason for a verdict, or one weak spot.
type Finding struct {
	Level Verdict `json:"level"`
	// Kind is a stable name for this sort of finding.
	Kind    string  `json:"kind"`
	Message string  `json:"message"`
	Subject Subject `json:"subject"`
	// Steps is the loop, or the path to a dead end.
	Steps []Step `json:"steps,omitempty"`
	// Next says what to do about it.
	Next string `json:"next,omitempty"`
}

// Step is one thing waiting for another.
type Step struct {
	From Subject `json:"from"`
	To   Subject `json:"to"`
	// Needs says for what, in a few words.
	Needs string `json:"needs"`
	// Message is the whole sentence.
	Message  string    `json:"message"`
	Webhooks []Blocker `json:"webhooks,omitempty"`
}

// Blocker is a webhook in the way of a write, with what makes it match.
type Blocker struct {
	Name string `json:"name"`
	Place
	Configuration     Ref    `json:"configuration"`
	FailurePolicy     string `json:"failurePolicy"`
	TimeoutSeconds    int32  `json:"timeoutSeconds"`
	Rule              string `json:"rule"`
	NamespaceSelector string `json:"namespaceSelector,omitempty"`
	ObjectSelector    string `json:"objectSelector,omitempty"`
}
