package capacity

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

func TestPatch(t *testing.T) {
	const (
		own      = `{spec: {runtimeClassName: a, limits: {perNode: 2}}}`
		external = `{spec: {runtimeClassName: b, limits: {perNode: 3}, provider: {external: {}}}}`
		other    = `{spec: {runtimeClassName: c, nodeSelector: {pool: other}}}`
		deleted  = `{metadata: {deletionTimestamp: "2030-01-01T00:00:00Z"}, spec: {runtimeClassName: d}}`
		metadata = `"metadata":{"annotations":{"narthex.dev/vm-capacity":%[1]s},"resourceVersion":"7"}`
		status   = `"status":{"allocatable":{"kata.peerpods.io/vm":%[1]s},"capacity":{"kata.peerpods.io/vm":%[1]s}}`
	)
	set := func(value string) string { return fmt.Sprintf("{"+metadata+","+status+"}", value) }
	disown := fmt.Sprintf("{"+metadata+"}", "null")
	for name, test := range map[string]struct {
		pools                 []string
		capacity, lastWritten string
		adaptor               bool
		want                  string
	}{
		"no pool":                       {},
		"a pool of other nodes":         {pools: []string{other}},
		"a new worker":                  {pools: []string{own}, want: set(`"2"`)},
		"the default":                   {pools: []string{`{spec: {runtimeClassName: a}}`}, want: set(`"110"`)},
		"two pools add up":              {pools: []string{own, external, other}, want: set(`"5"`)},
		"up to date":                    {pools: []string{own}, capacity: "2", lastWritten: "2"},
		"reset by the kubelet":          {pools: []string{own}, capacity: "0", lastWritten: "2", want: set(`"2"`)},
		"changed by someone":            {pools: []string{own}, capacity: "9", lastWritten: "2", want: set(`"2"`)},
		"the pool is gone":              {capacity: "2", lastWritten: "2", want: set("null")},
		"the pool is being deleted":     {pools: []string{deleted}, capacity: "2", lastWritten: "2", want: set("null")},
		"another's value, and no pool":  {capacity: "9"},
		"taken over, and no pool":       {capacity: "9", lastWritten: "2", want: disown},
		"an adaptor's value":            {pools: []string{external}, capacity: "9", adaptor: true},
		"taken over by an adaptor":      {pools: []string{external}, capacity: "9", lastWritten: "3", adaptor: true, want: disown},
		"an adaptor without a value":    {pools: []string{external}, adaptor: true, want: set(`"3"`)},
		"an adaptor that was abandoned": {pools: []string{own}, capacity: "9", adaptor: true, want: set(`"2"`)},
	} {
		t.Run(name, func(t *testing.T) {
			var pools []v1alpha1.VMPool
			if err := yaml.UnmarshalStrict([]byte("["+strings.Join(test.pools, ",")+"]"), &pools); err != nil {
				t.Fatal(err)
			}
			node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{ResourceVersion: "7"}}
			if test.capacity != "" {
				node.Status.Capacity = corev1.ResourceList{v1alpha1.VMResource: resource.MustParse(test.capacity)}
				node.Status.Allocatable = node.Status.Capacity
			}
			if test.lastWritten != "" {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, OwnAnnotation, test.lastWritten)
			}
			if test.adaptor {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, AdaptorAnnotation, "adaptor")
			}
			var got []byte
			if patch := Patch(node, pools); patch != nil {
				got, _ = patch.Data(node)
			}
			if string(got) != test.want {
				t.Errorf("got %s, want %s", got, test.want)
			}
		})
	}
}
