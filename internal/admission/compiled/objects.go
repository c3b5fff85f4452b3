package compiled

import (
	"context"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/policy/compile"
)

const (
	validatingKind, mutatingKind = "ValidatingAdmissionPolicy", "MutatingAdmissionPolicy"
	// discoveryInterval lets an upgrade of the API server be noticed.
	discoveryInterval = time.Minute
)

// kinds records which kinds of admission policy the API server serves.
type kinds struct {
	mutatingVersion string
	discovered      time.Time
}

func (k *kinds) discover(mapper meta.RESTMapper, now time.Time) error {
	if now.Sub(k.discovered) < discoveryInterval {
		return nil
	}
	k.mutatingVersion = ""
	for _, version := range []string{"v1", "v1beta1"} {
		switch _, err := mapper.RESTMapping(schema.GroupKind{Group: admissionv1.GroupName, Kind: mutatingKind}, version); {
		case err == nil && k.mutatingVersion == "":
			k.mutatingVersion = version
		case err != nil && !meta.IsNoMatchError(err):
			return err
		}
	}
	k.discovered = now
	return nil
}

func empty(version, kind string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(schema.GroupVersionKind{Group: admissionv1.GroupName, Version: version, Kind: kind})
	object.SetName(compile.Name)
	return object
}

func (k *kinds) read(ctx context.Context, reader client.Reader) (found objects, err error) {
	all := objects{empty("v1", validatingKind), empty("v1", validatingKind+"Binding")}
	if k.mutatingVersion != "" {
		all = append(all, empty(k.mutatingVersion, mutatingKind), empty(k.mutatingVersion, mutatingKind+"Binding"))
	}
	for _, object := range all {
		switch err := reader.Get(ctx, client.ObjectKeyFromObject(object), object); {
		case err == nil:
			found = append(found, object)
		case client.IgnoreNotFound(err) != nil:
			return nil, err
		}
	}
	return found, nil
}

// Installed returns the compiled objects that a cluster has.
func Installed(ctx context.Context, c client.Client) ([]*unstructured.Unstructured, error) {
	var k kinds
	if err := k.discover(c.RESTMapper(), time.Now()); err != nil {
		return nil, err
	}
	return k.read(ctx, c)
}

// objects are untyped, since the mutating policy and its binding may have either version. The validating ones come first.
type objects []*unstructured.Unstructured

// objectsOf gives each an owner, so that it goes when the chart does.
func objectsOf(compiled compile.Objects, owner *admissionv1.ValidatingWebhookConfiguration) (all objects, err error) {
	for _, object := range compiled.All() {
		object.SetOwnerReferences([]metav1.OwnerReference{{
			APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "ValidatingWebhookConfiguration", Name: owner.Name, UID: owner.UID,
		}})
		members, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		if err != nil {
			return nil, err
		}
		delete(members, "status")
		all = append(all, &unstructured.Unstructured{Object: members})
	}
	return all, nil
}

func (o objects) equal(other objects) bool {
	return slices.EqualFunc(o, other, func(a, b *unstructured.Unstructured) bool {
		return a.GetKind() == b.GetKind() && equality.Semantic.DeepEqual(a.Object["spec"], b.Object["spec"]) &&
			equality.Semantic.DeepEqual(a.GetOwnerReferences(), b.GetOwnerReferences())
	})
}

func (o objects) apply(ctx context.Context, c client.Client, options ...client.ApplyOption) error {
	for _, object := range o {
		err := c.Apply(ctx, client.ApplyConfigurationFromUnstructured(object.DeepCopy()),
			append(options, client.FieldOwner("narthex"), client.ForceOwnership)...)
		if err != nil {
			return err
		}
	}
	return nil
}

// replace deletes before it writes. An apply would keep a field that somebody else has added,
// such as a condition that matches nothing, and the old spec's handover record.
func (o objects) replace(ctx context.Context, c client.Client, with objects) error {
	for _, object := range o {
		if err := c.Delete(ctx, object); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return with.apply(ctx, c)
}
