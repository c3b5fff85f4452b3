package manifest

import (
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
)

var kindName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9-]*$`)

// checkKind refuses a likely misspelling of a kind that Narthex reads. The object would otherwise be
// taken for an unrelated kind, and its pods would silently skip the policies.
func (o *Object) checkKind() error {
	if !kindName.MatchString(o.Kind) {
		return o.Position("kind").Errorf("%q is not the name of a kind", o.Kind)
	}
	_, isWorkload := o.AsWorkload()
	if isWorkload || !slices.Contains([]string{"", "apps", "batch", "extensions"}, o.GroupKind().Group) {
		return nil
	}
	read := []string{"List", "Namespace"}
	for kind := range templatePaths {
		read = append(read, kind.Kind)
		if kind.Kind == o.Kind {
			return o.Position("apiVersion").Errorf("a %s belongs to the API group %q", o.Kind, kind.Group)
		}
	}
	slices.Sort(read)
	nearest, near := typedjson.Nearest(o.Kind, read)
	if near && nearest != o.Kind && !scheme.Scheme.Recognizes(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind)) {
		return o.Position("kind").Errorf("unknown kind %q; did you mean %q?", o.Kind, nearest)
	}
	return nil
}
