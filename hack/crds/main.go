// Crds makes the definitions that controller-gen wrote safe to roll back to.
//
// A schema prunes every field that it does not list, so an older one would erase what a newer release stored.
// This program has every object in them keep unknown fields. The API server then stops reporting misspelt ones,
// so it also writes an admission policy that refuses a field which is both unknown and new.
package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

const (
	definitions  = "deploy/chart/generated/*.yaml"
	guardsFile   = "deploy/chart/files/field-guards.yaml"
	guardsNotice = "# \"make generate\" writes this file. The CRDs keep unknown fields, so these refuse the misspelt ones.\n"
)

// guarded lists the kinds that people write, except PodPolicy, whose webhook refuses unknown fields.
var guarded = []string{v1alpha1.TenantKind, v1alpha1.VMPoolKind}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "crds:", err)
		os.Exit(1)
	}
}

func run() error {
	files, err := filepath.Glob(definitions)
	if err != nil {
		return err
	}
	var guards []runtime.Object
	for _, file := range files {
		data, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := yaml.Unmarshal(data, crd); err != nil {
			return fmt.Errorf("reading %s: %w", file, err)
		}
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		for _, name := range []string{"spec", "status"} {
			root.Properties[name] = keepingUnknownFields(root.Properties[name])
		}
		if err := write(file, "---\n", crd); err != nil {
			return err
		}
		if slices.Contains(guarded, crd.Spec.Names.Kind) {
			guards = append(guards, fieldGuard(crd.Spec.Names.Plural, root.Properties["spec"])...)
		}
	}
	return write(guardsFile, guardsNotice, guards...)
}

// keepingUnknownFields marks every object, since pruning starts again in each one that a schema lists.
func keepingUnknownFields(schema apiextensionsv1.JSONSchemaProps) apiextensionsv1.JSONSchemaProps {
	if schema.Type == "object" && schema.AdditionalProperties == nil {
		schema.XPreserveUnknownFields = new(true)
	}
	for name, property := range schema.Properties {
		schema.Properties[name] = keepingUnknownFields(property)
	}
	if element := elementOf(schema); element != nil {
		*element = keepingUnknownFields(*element)
	}
	return schema
}

// elementOf returns the schema of a list's items or a map's values, or nil for any other type.
func elementOf(schema apiextensionsv1.JSONSchemaProps) *apiextensionsv1.JSONSchemaProps {
	switch {
	case schema.Items != nil:
		return schema.Items.Schema
	case schema.AdditionalProperties != nil:
		return schema.AdditionalProperties.Schema
	default:
		return nil
	}
}

func write(file, header string, objects ...runtime.Object) error {
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		members, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return err
		}
		unstructured.RemoveNestedField(members, "status")
		if documents[i], err = yaml.Marshal(members); err != nil {
			return err
		}
	}
	return os.WriteFile(file, append([]byte(header), bytes.Join(documents, []byte("---\n"))...), 0o644)
}
