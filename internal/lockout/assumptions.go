package lockout

import (
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/typedjson"
	"github.com/narthex-dev/narthex/internal/manifest"
)

const assumptionsKind = "Assumptions"

// Claim is something that an operator knows and the objects do not show.
type Claim string

const (
	// RegistersNoWebhooks vouches for a workload that may create webhook configurations.
	RegistersNoWebhooks Claim = "RegistersNoWebhooks"
	// StaysUp vouches for a webhook or Service that does not depend on the lost nodes.
	StaysUp Claim = "StaysUp"
	// BlocksNothing vouches for a webhook that gets its rules at run time.
	BlocksNothing Claim = "BlocksNothing"
	// NeedsNothingElse vouches that a workload has only the needs that are certain.
	NeedsNothingElse Claim = "NeedsNothingElse"
	// Needs says that a workload cannot start without another.
	Needs Claim = "Needs"
)

// Assumption is one Claim about one thing.
type Assumption struct {
	// About is written as reports write it: "Deployment ns/name", or "webhook NAME".
	About  string `json:"about"`
	That   Claim  `json:"that"`
	Other  string `json:"other,omitempty"`
	Reason string `json:"reason"`

	Place Place `json:"-"`
}

// ReadAssumptions reads the Assumptions objects of a file.
func ReadAssumptions(objects []*manifest.Object) ([]Assumption, error) {
	var all []Assumption
	var errs []error
	for _, o := range objects {
		if o.Kind != assumptionsKind || o.APIVersion != v1alpha1.GroupVersion.String() {
			errs = append(errs, o.Position("kind").Errorf("expected the apiVersion %s and the kind %s",
				v1alpha1.GroupVersion, assumptionsKind))
			continue
		}
		data, err := o.JSON()
		if err != nil {
			return nil, err
		}
		var file struct {
			metav1.TypeMeta
			Metadata metav1.ObjectMeta `json:"metadata"`
			Assume   []Assumption      `json:"assume"`
		}
		problems := typedjson.Decode(data, &file, nil)
		for i, a := range file.Assume {
			at := field.NewPath("assume").Index(i)
			a.Place = Place(o.Position(at.String()))
			all = append(all, a)
			problems = append(problems, a.validate(at)...)
		}
		errs = append(errs, o.FieldErrors(problems))
	}
	return all, errors.Join(errs...)
}

func (a Assumption) validate(at *field.Path) (problems field.ErrorList) {
	if claims := []Claim{RegistersNoWebhooks, StaysUp, BlocksNothing, NeedsNothingElse, Needs}; !slices.Contains(claims, a.That) {
		problems = append(problems, field.NotSupported(at.Child("that"), a.That, claims))
	}
	if a.About == "" {
		problems = append(problems, field.Required(at.Child("about"), ""))
	}
	if strings.TrimSpace(a.Reason) == "" {
		problems = append(problems, field.Required(at.Child("reason"), "say how you know"))
	}
	if (a.That == Needs) != (a.Other != "") {
		problems = append(problems, typedjson.Problem(at.Child("other"), "goes with Needs, and only with it"))
	}
	return problems
}

// vouching answers questions from the assumptions, and notes which were asked for.
type vouching struct {
	assumptions []Assumption
	used        []bool
}

func newVouching(assumptions []Assumption) *vouching {
	return &vouching{assumptions: assumptions, used: make([]bool, len(assumptions))}
}

func (v *vouching) claims(about string, claim Claim) (found []Assumption) {
	for i, a := range v.assumptions {
		if a.About == about && a.That == claim {
			v.used[i] = true
			found = append(found, a)
		}
	}
	return found
}

func (v *vouching) holds(about string, claim Claim) bool { return len(v.claims(about, claim)) > 0 }
