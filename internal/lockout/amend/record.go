package amend

import (
	"errors"
	"os"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/kube/typedjson"
	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/manifest"
)

const recordKind = "SealRecord"

// Record is what was changed in a cluster, kept so that it can be undone.
type Record struct {
	metav1.TypeMeta
	// Cluster is the UID of its kube-system namespace.
	Cluster string        `json:"cluster"`
	Changes model.Changes `json:"changes"`
}

// Write creates a file that only its owner can read, because a template may hold a password.
func (r Record) Write(name string) error {
	r.APIVersion, r.Kind = v1alpha1.GroupVersion.String(), recordKind
	data, err := yaml.Marshal(r)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close() // Sync reports any error in writing
	if _, err := file.Write(data); err != nil {
		return err
	}
	return file.Sync()
}

// ReadRecord reads the objects of a file that Write made.
func ReadRecord(objects []*manifest.Object) (r Record, err error) {
	if len(objects) != 1 {
		return r, errors.New("expected one " + recordKind)
	}
	o := objects[0]
	if o.Kind != recordKind || o.APIVersion != v1alpha1.GroupVersion.String() {
		return r, o.Position("kind").Errorf("expected the apiVersion %s and the kind %s", v1alpha1.GroupVersion, recordKind)
	}
	data, err := o.JSON()
	if err != nil {
		return r, err
	}
	err = o.FieldErrors(typedjson.Decode(data, &r, nil))
	return r, err
}
