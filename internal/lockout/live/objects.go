package live

import (
	"context"
	"fmt"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/lockout/amend"
	"github.com/narthex-dev/narthex/internal/manifest"
)

// stub returns an empty workload or webhook configuration of that name.
func stub(ref lockout.Ref) *unstructured.Unstructured {
	version := appsv1.SchemeGroupVersion
	switch {
	case strings.HasSuffix(ref.Kind, "WebhookConfiguration"):
		version = admissionv1.SchemeGroupVersion
	case ref.Kind == "ReplicationController":
		version = corev1.SchemeGroupVersion
	}
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(version.WithKind(ref.Kind))
	object.SetNamespace(ref.Namespace)
	object.SetName(ref.Name)
	return object
}

func get(ctx context.Context, c client.Reader, ref lockout.Ref) (*unstructured.Unstructured, error) {
	object := stub(ref)
	if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
		return nil, fmt.Errorf("reading %s: %w", ref, err)
	}
	return object, nil
}

func parse(object *unstructured.Unstructured) (*manifest.Document, error) {
	data, err := yaml.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	docs, err := manifest.Parse("<cluster>", data)
	if err != nil {
		return nil, err
	}
	return docs[0], nil
}

// Fetch returns stored objects as manifests, without what the API server keeps about them.
func Fetch(ctx context.Context, c client.Reader, subjects []lockout.Subject) (docs []*manifest.Document, err error) {
	for _, subject := range subjects {
		object, err := get(ctx, c, subject.Ref)
		if err != nil {
			return nil, err
		}
		delete(object.Object, "status")
		for _, name := range []string{"managedFields", "uid", "resourceVersion", "generation", "creationTimestamp"} {
			unstructured.RemoveNestedField(object.Object, "metadata", name)
		}
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
		doc, err := parse(object)
		if err != nil {
			return nil, err
		}
		docs = append(docs, doc)
	}
	return docs, nil
}

// change edits the objects as they are now, so that other writers' changes survive.
func change(ctx context.Context, c client.Client, changes lockout.Changes) error {
	for _, subject := range changes.Subjects() {
		own := changes.Where(func(s lockout.Subject) bool { return s == subject })
		if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return changeOne(ctx, c, subject.Ref, own) }); err != nil {
			return fmt.Errorf("changing %s: %w", subject, err)
		}
	}
	return nil
}

func changeOne(ctx context.Context, c client.Client, ref lockout.Ref, changes lockout.Changes) error {
	object, err := get(ctx, c, ref)
	if err != nil {
		return err
	}
	object.SetManagedFields(nil)
	doc, err := parse(object)
	if err != nil {
		return err
	}
	if made, err := amend.Object(doc.Root(), changes); err != nil || len(made) == 0 {
		return err
	}
	data, err := doc.Root().JSON()
	if err == nil {
		err = object.UnmarshalJSON(data)
	}
	if err != nil {
		return err
	}
	return c.Update(ctx, object, client.FieldOwner("narthex-seal"))
}

// Identity tells one cluster from another.
func Identity(ctx context.Context, c client.Reader) (types.UID, error) {
	var namespace corev1.Namespace
	err := c.Get(ctx, client.ObjectKey{Name: metav1.NamespaceSystem}, &namespace)
	return namespace.UID, err
}
