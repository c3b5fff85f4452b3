package lockout

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/internal/kube/typedjson"
	"github.com/narthex-dev/narthex/internal/manifest"
)

// InvalidError lists an object's fields that cannot be read.
type InvalidError field.ErrorList

func (e InvalidError) Error() string { return field.ErrorList(e).ToAggregate().Error() }

var clusterScoped = map[string]bool{
	"Namespace": true, "Node": true, "ClusterRole": true, "ClusterRoleBinding": true, "CustomResourceDefinition": true, "APIService": true,
	"MutatingWebhookConfiguration": true, "ValidatingWebhookConfiguration": true, "MutatingAdmissionPolicy": true,
	"ValidatingAdmissionPolicy": true, "MutatingAdmissionPolicyBinding": true, "ValidatingAdmissionPolicyBinding": true,
	"PriorityClass": true, "RuntimeClass": true,
}

// source is one object as it arrives.
type source struct {
	*object
	data []byte
	// locate finds a field's line.
	locate func(fieldPath string) Place
}

// AddFiles adds objects from manifests. Those that name no namespace go in namespace.
func (c *Cluster) AddFiles(objects []*manifest.Object, namespace string) error {
	var errs []error
	for _, o := range objects {
		err := c.addFile(o, namespace)
		if invalid, ok := errors.AsType[InvalidError](err); ok {
			err = o.FieldErrors(field.ErrorList(invalid))
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (c *Cluster) addFile(o *manifest.Object, namespace string) error {
	locate := func(fieldPath string) Place { return Place(o.Position(fieldPath)) }
	s := source{locate: locate, object: &object{kind: o.GroupKind(), fromFile: true, Subject: Subject{
		Ref: Ref{Kind: o.Kind, Namespace: cmp.Or(o.Namespace, namespace), Name: o.Name}, Place: locate(""),
	}}}
	add := c.adder(s.kind)
	if s.kind.Group == admissionv1.GroupName && add == nil {
		// Passing over a misspelt webhook configuration would give a false "recovers".
		return o.Position("kind").Errorf("unknown kind %q%s", o.Kind, typedjson.Suggest(o.Kind, slices.Sorted(maps.Keys(clusterScoped))))
	}
	if strings.HasSuffix(o.Kind, "WebhookConfiguration") && clusterScoped[o.Kind] && add == nil {
		return o.Position("apiVersion").Errorf("a %s belongs to the API group %q", o.Kind, admissionv1.GroupName)
	}
	var err error
	if add != nil {
		s.data, err = o.JSON()
	} else {
		// Of other kinds only the metadata is read, so a Secret's values never are.
		s.secretName = o.Text("spec", "secretName")
		s.data, err = o.JSON("metadata")
		s.data = fmt.Appendf(nil, `{"metadata":%s}`, s.data)
	}
	if err != nil {
		return err
	}
	if w, ok := o.AsWorkload(); ok && !o.Has(append(w.TemplatePath(), "spec", "containers")...) {
		return o.Missing(append(w.TemplatePath(), "spec", "containers")...)
	}
	return c.add(s, add)
}

// AddStored adds an object, in JSON, from a live cluster. It keeps no reference to data.
func (c *Cluster) AddStored(kind schema.GroupKind, data []byte) error {
	s := source{
		object: &object{kind: kind, Subject: Subject{Ref: Ref{Kind: kind.Kind}}},
		data:   data, locate: func(string) Place { return Place{} },
	}
	if err := c.add(s, c.adder(kind)); err != nil {
		return fmt.Errorf("reading %s: %w", s.Ref, err)
	}
	return nil
}

func (c *Cluster) add(s source, add func(source) error) error {
	head, err := decode[struct {
		Metadata struct {
			Namespace       string                  `json:"namespace"`
			Name            string                  `json:"name"`
			Labels          map[string]string       `json:"labels"`
			OwnerReferences []metav1.OwnerReference `json:"ownerReferences"`
		} `json:"metadata"`
	}](s)
	if err != nil {
		return err
	}
	if !s.fromFile {
		s.Namespace, s.Name = head.Metadata.Namespace, head.Metadata.Name
	}
	if clusterScoped[s.Kind] {
		s.Namespace = ""
	}
	s.meta = metav1.ObjectMeta{
		Namespace: s.Namespace, Name: s.Name, Labels: head.Metadata.Labels, OwnerReferences: head.Metadata.OwnerReferences,
	}
	if c.objects[s.kind] == nil {
		c.objects[s.kind] = map[Ref]*object{}
	}
	c.objects[s.kind][s.Ref] = s.object
	if add == nil {
		return nil
	}
	return add(s)
}

func (c *Cluster) adder(kind schema.GroupKind) func(source) error {
	switch kind.String() {
	case "Deployment.apps", "StatefulSet.apps", "DaemonSet.apps", "ReplicaSet.apps", "ReplicationController", "Job.batch", "CronJob.batch":
		return c.addWorkload
	case "Pod":
		return c.addPod
	case "ServiceAccount":
		return func(s source) error { return store(c.accounts, s) }
	case "LimitRange":
		return c.addLimitRange
	case "PriorityClass.scheduling.k8s.io":
		return func(s source) error { return store(c.priorities, s) }
	case "RuntimeClass.node.k8s.io":
		return func(s source) error { return store(c.runtimes, s) }
	case "Node":
		return c.addNode
	case "PodDisruptionBudget.policy":
		return func(s source) error { return store(c.budgets, s) }
	case "Service":
		return c.addService
	case "MutatingWebhookConfiguration.admissionregistration.k8s.io", "ValidatingWebhookConfiguration.admissionregistration.k8s.io":
		return c.addWebhooks
	case "MutatingAdmissionPolicy.admissionregistration.k8s.io", "ValidatingAdmissionPolicy.admissionregistration.k8s.io":
		return c.addPolicy
	case "MutatingAdmissionPolicyBinding.admissionregistration.k8s.io", "ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io":
		return c.addPolicyBinding
	case "CustomResourceDefinition.apiextensions.k8s.io", "APIService.apiregistration.k8s.io":
		return c.addExtension
	case "Role.rbac.authorization.k8s.io", "ClusterRole.rbac.authorization.k8s.io":
		return c.addRole
	case "RoleBinding.rbac.authorization.k8s.io", "ClusterRoleBinding.rbac.authorization.k8s.io":
		return c.addRoleBinding
	default:
		return nil
	}
}

func decode[T any](s source) (*T, error) {
	value := new(T)
	err := json.Unmarshal(s.data, value)
	if err != nil {
		_, mismatched := typedjson.Inspect(s.data, reflect.TypeFor[T](), nil)
		if len(mismatched) == 0 {
			mismatched = field.ErrorList{typedjson.Problem(field.NewPath("spec"), err.Error())}
		}
		return nil, InvalidError(mismatched)
	}
	return value, nil
}

func store[T any, P interface {
	*T
	metav1.Object
}](into map[Ref]*T, s source) error {
	value, err := decode[T](s)
	if err == nil {
		P(value).SetNamespace(s.Namespace)
		P(value).SetManagedFields(nil)
		P(value).SetAnnotations(nil)
		into[s.Ref] = value
	}
	return err
}
