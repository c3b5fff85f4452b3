package render

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/internal/policy"
)

// ResourceList is the input and output of a KRM function, as kustomize and kpt run them.
type ResourceList struct {
	*manifest.Object
	results []krmResult
}

type krmResult struct {
	Message     string       `json:"message"`
	Severity    string       `json:"severity"`
	ResourceRef *krmResource `json:"resourceRef,omitempty"`
	Field       *krmField    `json:"field,omitempty"`
}

type krmResource struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

type krmField struct {
	Path string `json:"path"`
}

// FindResourceList returns the ResourceList if that is all that docs hold, or nil.
func FindResourceList(docs []*manifest.Document) *ResourceList {
	var list *ResourceList
	for _, d := range docs {
		switch root := d.Root(); {
		case root == nil:
		case list == nil && root.GroupKind() == schema.GroupKind{Group: "config.kubernetes.io", Kind: "ResourceList"}:
			list = &ResourceList{Object: root}
		default:
			return nil
		}
	}
	return list
}

// Config returns the objects in the function's configuration.
func (l *ResourceList) Config() ([]*manifest.Object, error) { return l.Embedded("functionConfig") }

// addResults stores an outcome's findings for WriteResults.
func (l *ResourceList) addResults(o Outcome) {
	w := o.Workload
	add := func(severity string, findings []policy.Finding) {
		for _, f := range findings {
			result := krmResult{
				Message: f.String(), Severity: severity, ResourceRef: &krmResource{w.APIVersion, w.Kind, w.Namespace, w.Name},
			}
			if f.Field != "" {
				result.Field = &krmField{Path: w.Field(string(f.Field))}
			}
			l.results = append(l.results, result)
		}
	}
	add("error", o.Failures)
	add("warning", o.Warnings)
}

// WriteResults adds the findings to those of earlier functions.
func (l *ResourceList) WriteResults() error {
	if len(l.results) == 0 {
		return nil
	}
	var results []any
	earlier, err := l.JSON("results")
	if err != nil {
		return err
	}
	if json.Unmarshal(earlier, &results) != nil {
		return l.Position("results").Errorf("results must be a list")
	}
	for _, result := range l.results {
		results = append(results, result)
	}
	data, err := json.Marshal(results)
	if err != nil {
		return err
	}
	return l.Set([]string{"results"}, data)
}
