package main

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/narthex-dev/narthex/plugin"
)

const (
	billedTo = "example.com/billed-to"
	refusal  = "new pods cannot be billed; ask the platform team"
)

var billedToPath = field.NewPath("metadata", "annotations").Key(billedTo)

// CostCenter bills each pod to an account, and refuses the pods of frozen accounts.
// Its fields are the step's "with".
type CostCenter struct {
	Account plugin.Value `json:"account"`
	Frozen  []string     `json:"frozen"`
}

// These interfaces are optional, so a misspelt method would silently leave the step in the webhook.
var (
	_ plugin.MutationCompiler = (*CostCenter)(nil)
	_ plugin.CheckCompiler    = (*CostCenter)(nil)
)

// Load checks the settings when a policy is applied.
func (c *CostCenter) Load(with *field.Path) field.ErrorList {
	if c.Account == (plugin.Value{}) {
		return field.ErrorList{field.Required(with.Child("account"), "")}
	}
	return c.Account.Validate(with.Child("account"), nil)
}

// Mutate sets the annotation. Narthex ensures that nobody changes it afterwards.
func (c *CostCenter) Mutate(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	account, err := req.Resolve(c.Account, billedToPath)
	if err != nil {
		return err
	}
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, billedTo, account)
	return nil
}

// CompileMutation is Mutate in CEL. With it and CompileCheck, the step also runs in the API server.
func (c *CostCenter) CompileMutation(p plugin.Program) error {
	p.Set(p.Resolve(c.Account, plugin.Literal([]string{billedToPath.String()})), "metadata", "annotations", billedTo)
	return nil
}

// Check runs on the final pod, after every step's Mutate.
func (c *CostCenter) Check(_ context.Context, req *plugin.Request, pod *corev1.Pod) error {
	if account := pod.Annotations[billedTo]; req.Operation == plugin.Create && slices.Contains(c.Frozen, account) {
		return plugin.Refuse(nil, refusal).WithDetail("account %s is frozen", account)
	}
	return nil
}

// CompileCheck is Check in CEL.
func (c *CostCenter) CompileCheck(p plugin.Program) error {
	p.Refuse(plugin.FailureIf(p.Get("metadata", "annotations", billedTo)+" in "+
		plugin.Literal(append([]string{}, c.Frozen...)), nil, refusal))
	return nil
}
