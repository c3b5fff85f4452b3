package drill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/manifest"
)

// phase orders the objects of a stage.
type phase int

const (
	definitions phase = iota
	surroundings
	workloads
	aggregation
	webhooks
	policies
)

var phases = map[string]phase{
	"Namespace": definitions,
	"CustomResourceDefinition.apiextensions.k8s.io": definitions,
	"PriorityClass.scheduling.k8s.io":               definitions,
	"RuntimeClass.node.k8s.io":                      definitions,
	"ServiceAccount":                                surroundings,
	"LimitRange":                                    surroundings,
	"Service":                                       surroundings,
	"Deployment.apps":                               workloads,
	"StatefulSet.apps":                              workloads,
	"DaemonSet.apps":                                workloads,
	"ReplicaSet.apps":                               workloads,
	"ReplicationController":                         workloads,
	"APIService.apiregistration.k8s.io":             aggregation,
	"MutatingWebhookConfiguration.admissionregistration.k8s.io":     webhooks,
	"ValidatingWebhookConfiguration.admissionregistration.k8s.io":   webhooks,
	"MutatingAdmissionPolicy.admissionregistration.k8s.io":          policies,
	"MutatingAdmissionPolicyBinding.admissionregistration.k8s.io":   policies,
	"ValidatingAdmissionPolicy.admissionregistration.k8s.io":        policies,
	"ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io": policies,
}

// prop is one object of the input, as the drill stores it.
type prop struct {
	*unstructured.Unstructured
	phase phase
	// source is nil for what the input takes for granted.
	source *manifest.Object
}

// stage puts the parts of the input that bear on a restart into the drill's cluster.
type stage struct {
	client   client.Client
	standIns *standIns
	props    []prop
	// expected is the workloads and Services that should be up.
	expected   []lockout.Ref
	nodeLabels map[string]string
	schedulers map[string]bool
	assumed    map[lockout.Ref]bool
	unplayed   []string
}

func newStage(c client.Client, o Options, standIns *standIns) (*stage, error) {
	s := &stage{
		client:     c,
		standIns:   standIns,
		nodeLabels: map[string]string{},
		assumed:    map[lockout.Ref]bool{},
		schedulers: map[string]bool{corev1.DefaultSchedulerName: true},
	}
	parameters, seen := o.Cluster.ParameterKinds(), map[string]bool{}
	for _, source := range slices.Backward(o.Objects) { // the last of a name wins
		when, played := phases[source.GroupKind().String()]
		if !played {
			when = surroundings
			played = slices.ContainsFunc(parameters, func(k schema.GroupVersionKind) bool { return k.GroupKind() == source.GroupKind() })
		}
		namespace := cmp.Or(source.Namespace, o.Namespace)
		if when != surroundings && when != workloads {
			namespace = ""
		}
		key := fmt.Sprint(source.GroupKind(), " ", namespace, "/", source.Name)
		if !played || seen[key] {
			continue
		}
		seen[key] = true
		object, err := decode(source, namespace)
		if err != nil {
			return nil, err
		}
		if object != nil && standIns.rewrite(object) {
			s.props = append(s.props, prop{object, when, source})
		}
	}
	slices.Reverse(s.props)
	return s, s.furnish()
}

func decode(source *manifest.Object, namespace string) (*unstructured.Unstructured, error) {
	data, err := source.JSON()
	if err != nil {
		return nil, err
	}
	object := &unstructured.Unstructured{}
	if err := json.Unmarshal(data, &object.Object); err != nil {
		return nil, source.Position("").Errorf("%s: %v", source, err)
	}
	if owner := metav1.GetControllerOf(object); owner != nil && owner.Kind == "Deployment" && source.Kind == "ReplicaSet" {
		return nil, nil
	}
	labels, annotations := object.GetLabels(), object.GetAnnotations()
	delete(object.Object, "status")
	delete(object.Object, "metadata")
	if source.Kind == "Secret" {
		object.Object, annotations = map[string]any{}, nil
	}
	object.SetAPIVersion(source.APIVersion)
	object.SetKind(source.Kind)
	object.SetNamespace(namespace)
	object.SetName(source.Name)
	object.SetLabels(labels)
	object.SetAnnotations(annotations)
	return object, nil
}

func (s *stage) applyWorkloads(ctx context.Context) error {
	return s.apply(ctx, definitions, surroundings, workloads)
}

// applyAdmission returns once the API server uses what it stored.
func (s *stage) applyAdmission(ctx context.Context) error {
	if err := s.apply(ctx, aggregation, webhooks); err != nil {
		return err
	}
	if err := s.awaitWebhooks(ctx); err != nil {
		return err
	}
	if !slices.ContainsFunc(s.props, func(p prop) bool { return p.phase == policies }) {
		return nil
	}
	if err := s.apply(ctx, policies); err != nil {
		return err
	}
	return s.awaitPolicies(ctx)
}

func (s *stage) apply(ctx context.Context, order ...phase) error {
	for _, when := range order {
		for _, p := range s.props {
			if p.phase != when {
				continue
			}
			switch err := s.store(ctx, p); {
			case meta.IsNoMatchError(err):
				s.unplayed = append(s.unplayed, fmt.Sprintf("The drill's API server does not serve %s %s.", p.GetAPIVersion(), p.GetKind()))
			case err != nil && p.source != nil:
				return p.source.Position("").Errorf("the API server refuses %s: %v", p.source, err)
			case err != nil:
				return err
			}
		}
	}
	return nil
}

func (s *stage) store(ctx context.Context, p prop) (err error) {
	// A kind that was defined a moment ago takes as long to be served.
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 10*time.Second, true, func(context.Context) (bool, error) {
		err = s.client.Create(ctx, p.DeepCopy())
		return !meta.IsNoMatchError(err) || p.phase != surroundings, nil
	})
	switch {
	case !apierrors.IsAlreadyExists(err):
		return err
	case p.source != nil && (p.GetKind() == "Namespace" || p.GetKind() == "ServiceAccount"):
		return s.client.Patch(ctx, p.DeepCopy(), client.Merge)
	default:
		return nil
	}
}
