package syncer

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

func sourceWith(uid types.UID) client.Object {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: uid}}
}

// hostWith returns the copy of the source "first".
func hostWith(disposition v1alpha1.Disposition) client.Object {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Labels:      map[string]string{v1alpha1.DispositionLabel: string(disposition)},
		Annotations: map[string]string{translate.UIDAnnotation: "first"},
	}}
}

func terminating(object client.Object) client.Object {
	object.SetDeletionTimestamp(new(metav1.Unix(1, 0)))
	return object
}

func TestDecideRetention(t *testing.T) {
	const keep, remove = v1alpha1.DispositionKeep, v1alpha1.DispositionDelete
	for name, c := range map[string]struct {
		kind         translate.Kind
		source, host client.Object
		observed     types.UID
		want         retentionAction
	}{
		"both exist":                         {source: sourceWith("first"), host: hostWith(""), want: protect},
		"a restore brought the source back":  {source: sourceWith("first"), host: hostWith(remove), want: protect},
		"the source is being deleted":        {source: terminating(sourceWith("first")), host: hostWith(remove), want: syncAsUsual},
		"gone without evidence":              {host: hostWith(""), want: retain},
		"replaced without evidence":          {source: sourceWith("second"), host: hostWith(""), want: retain},
		"another object's deletion was seen": {host: hostWith(""), observed: "second", want: retain},
		"its deletion was seen":              {host: hostWith(""), observed: "first", want: markForDeletion},
		"gone and marked":                    {host: hostWith(remove), want: deleteData},
		"replaced and marked":                {source: sourceWith("second"), host: hostWith(remove), want: deleteData},
		"already being deleted":              {host: terminating(hostWith(remove)), want: retain},
		"kept":                               {host: hostWith(keep), want: retain},
		"kept, with a new source":            {source: sourceWith("second"), host: hostWith(keep), want: syncAsUsual},
		"kept, and a new source is deleted":  {source: terminating(sourceWith("second")), host: hostWith(keep), want: retain},
		"a namespace is matched by name":     {kind: NamespaceKind, source: sourceWith("second"), host: hostWith(remove), want: protect},
		"a namespace's deletion was seen":    {kind: NamespaceKind, host: hostWith(""), observed: "second", want: markForDeletion},
	} {
		if got := decideRetention(c.kind, c.source, c.host, c.observed); got != c.want {
			t.Errorf("%s: got the action %d, want %d", name, got, c.want)
		}
	}
}

func TestAKindCannotDeleteData(t *testing.T) {
	const kind = translate.Claim
	d := &Deleter{cache: &Cache{resources: map[translate.Kind]*Resource{kind: {HoldsData: true}}}}
	ctx, host := t.Context(), hostWith(v1alpha1.DispositionDelete)
	for method, err := range map[string]error{
		"DeleteOnHost":   d.DeleteOnHost(ctx, kind, host),
		"FollowDeletion": d.FollowDeletion(ctx, kind, terminating(sourceWith("first")), host, 1),
		"DeleteUnused":   d.DeleteUnused(ctx, Key{Kind: kind}),
		"Overwrite":      d.Overwrite(ctx, kind, host, host),
	} {
		if err == nil || !strings.Contains(err.Error(), "holds data") {
			t.Errorf("%s returned %v", method, err)
		}
	}
}
