package crds

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/typedjson"
	"github.com/narthex-dev/narthex/internal/operator/health"
)

// UnknownFields warns of the fields of Tenants and VMPools that this build ignores, such as
// those kept across a rollback. A PodPolicy reports its unknown fields in its own status. A
// failed list is skipped, since other health checks report it.
func UnknownFields(ctx context.Context, reader client.Reader) []health.Check {
	var notes []string
	for _, kind := range []struct {
		name string
		spec reflect.Type
	}{{v1alpha1.TenantKind, reflect.TypeFor[v1alpha1.TenantSpec]()}, {v1alpha1.VMPoolKind, reflect.TypeFor[v1alpha1.VMPoolSpec]()}} {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind.name + "List"))
		if reader.List(ctx, list) != nil {
			continue
		}
		for _, object := range list.Items {
			spec, err := json.Marshal(object.Object["spec"])
			if err != nil {
				return []health.Check{health.Of("fields", health.Failed, err.Error())}
			}
			unknown, _ := typedjson.Inspect(spec, kind.spec, field.NewPath("spec")) // the schema has checked the types
			for _, member := range unknown {
				notes = append(notes, fmt.Sprintf("%s %s: %s is kept, but this build ignores it", kind.name, object.GetName(), member.Err.Field))
			}
		}
	}
	if len(notes) == 0 {
		return nil
	}
	return []health.Check{health.Of("fields", health.Warning, strings.Join(notes, "\n"))}
}
