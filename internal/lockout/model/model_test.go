package model_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"

	. "github.com/narthex-dev/narthex/internal/lockout/lockouttest" //nolint:revive // the fixtures read as a language
	"github.com/narthex-dev/narthex/internal/lockout/model"
)

var guard = model.Ref{Kind: "Deployment", Namespace: "guard", Name: "guard"}

func TestWorkloadOfFollowsOwners(t *testing.T) {
	workloads := Server("guard") + Workload("StatefulSet", "guard", "db") + Workload("ReplicaSet", "guard", "guard-bare") +
		Workload("Deployment", "other", "elsewhere") +
		Doc(`{apiVersion: apps/v1, kind: ReplicaSet, metadata: {namespace: guard, name: adopted,
  ownerReferences: [{kind: Deployment, name: guard, controller: true}]}, spec: {template: {spec: {containers: [{name: c}]}}}}`)
	for name, test := range map[string]struct{ owner, want string }{
		"no owner":                           {"", ""},
		"a StatefulSet":                      {"{kind: StatefulSet, name: db, controller: true}", "StatefulSet guard/db"},
		"a Deployment's ReplicaSet":          {"{kind: ReplicaSet, name: adopted, controller: true}", "Deployment guard/guard"},
		"a ReplicaSet that is not given":     {"{kind: ReplicaSet, name: guard-h, controller: true}", "Deployment guard/guard"},
		"a bare ReplicaSet":                  {"{kind: ReplicaSet, name: guard-bare, controller: true}", "ReplicaSet guard/guard-bare"},
		"a Deployment with a longer name":    {"{kind: ReplicaSet, name: guard-proxy-h, controller: true}", ""},
		"a Deployment in another namespace":  {"{kind: ReplicaSet, name: elsewhere-h, controller: true}", ""},
		"an owner that is not in control":    {"{kind: StatefulSet, name: db}", ""},
		"a custom resource of the same name": {"{kind: Database, name: db, controller: true}", ""},
	} {
		t.Run(name, func(t *testing.T) {
			// The labels match the selector of the Deployment guard.
			c := Load(t, workloads+Doc(`{apiVersion: v1, kind: Pod, spec: {containers: [{name: c}]},
  metadata: {namespace: guard, name: p, labels: {app: guard, pod-template-hash: h}, ownerReferences: [%s]}}`, test.owner))
			got := ""
			if w := c.WorkloadOf(model.Sorted(c.Pods)[0]); w != nil {
				got = w.String()
			}
			if got != test.want {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestServicePort(t *testing.T) {
	c := Load(t, SharedService(`{port: 443, targetPort: webhook}, {port: 443, protocol: UDP, targetPort: quic}, {port: 80, targetPort: 8080},
  {port: 8443, targetPort: webhook}, {port: 10250, protocol: TCP, targetPort: proxy}`))
	for name, test := range map[string]struct {
		port *int32
		want string
	}{
		"the default port": {nil, "webhook"},
		"a named target":   {new(int32(10250)), "proxy"},
		"a numeric target": {new(int32(80)), ""},
	} {
		got := c.ServicePort(admissionv1.ServiceReference{Namespace: "guard", Name: "guard", Port: test.port})
		if got.TargetPort != test.want || c.Services[got.Service] == nil {
			t.Errorf("%s: got %+v, want the target %q", name, got, test.want)
		}
	}
	if diff := cmp.Diff([]string{"webhook", "proxy"}, model.Sorted(c.Services)[0].TargetPortNames()); diff != "" {
		t.Error(diff)
	}
}

func TestPermissions(t *testing.T) {
	const deleteNodes = `{apiGroups: [""], resources: [nodes], verbs: [delete]}`
	role := func(name, members string) string {
		return Doc("{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s, labels: {role: %[1]s}}, %s}", name, members)
	}
	bind := func(kind, role, subject string) string {
		return Doc(`{apiVersion: rbac.authorization.k8s.io/v1, kind: %s, metadata: {namespace: guard, name: b},
  roleRef: {kind: ClusterRole, name: %s}, subjects: [%s]}`, kind, role, subject)
	}
	const account, everywhere = "{kind: ServiceAccount, namespace: guard, name: default}", "ClusterRoleBinding"
	deleter := role("deleter", "rules: ["+deleteNodes+"]")
	for name, test := range map[string]struct {
		rbac               string
		allows, explicitly bool
	}{
		"a rule":                   {Grant("guard", deleteNodes), true, true},
		"another account's rule":   {Grant("other", deleteNodes), false, false},
		"another verb":             {Grant("guard", `{apiGroups: [""], resources: [nodes], verbs: [get]}`), false, false},
		"wildcards":                {Grant("guard", `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`), true, false},
		"named objects":            {Grant("guard", `{apiGroups: [""], resources: [nodes], verbs: [delete], resourceNames: [a]}`), false, false},
		"cluster-admin, not given": {bind(everywhere, "cluster-admin", account), true, false},
		"a missing role":           {bind(everywhere, "deleter", account), false, false},
		"a RoleBinding":            {deleter + bind("RoleBinding", "deleter", account), false, false},
		"the namespace's group":    {deleter + bind(everywhere, "deleter", "{kind: Group, name: 'system:serviceaccounts:guard'}"), true, true},
		"an aggregated role": {
			deleter + role("all", "aggregationRule: {clusterRoleSelectors: [{matchLabels: {role: deleter}}]}") + bind(everywhere, "all", account),
			true, true,
		},
	} {
		c := Load(t, Server("guard")+test.rbac)
		p, w := c.Permissions(), c.Workloads[guard]
		if allows, explicitly := p.Allows(w, "delete", "", "nodes"), p.AllowsExplicitly(w, "delete", "", "nodes"); allows != test.allows ||
			explicitly != test.explicitly {
			t.Errorf("%s: got %t and %t, want %t and %t", name, allows, explicitly, test.allows, test.explicitly)
		}
	}
}

func TestWithMethodsLeaveTheOriginalAlone(t *testing.T) {
	source := Server("guard") + Guard(NewPods, When("true"))
	original := Load(t, source)
	changed := original.WithTemplate(guard, corev1.PodTemplateSpec{Spec: corev1.PodSpec{Hostname: "changed"}}).
		WithConditions(func(_ *model.Webhook, conditions []admissionv1.MatchCondition) []admissionv1.MatchCondition {
			conditions[0].Expression = "false"
			return conditions
		})
	if changed.Workloads[guard].Template.Spec.Hostname != "changed" || changed.AllWebhooks()[0].MatchConditions[0].Expression != "false" {
		t.Error("the copy does not have the changes")
	}
	if diff := cmp.Diff(Load(t, source), original); diff != "" {
		t.Error(diff)
	}
}

func TestChanges(t *testing.T) {
	live := model.Subject{Ref: model.Ref{Kind: "MutatingWebhookConfiguration", Name: "guard"}}
	inFile := model.Subject{Ref: guard, Position: model.Position{File: "guard.yaml", Line: 1}}
	seal, baked := []admissionv1.MatchCondition{{Name: "seal"}}, corev1.PodTemplateSpec{Spec: corev1.PodSpec{Hostname: "baked"}}
	changes := model.Changes{
		Templates:  []model.TemplateChange{{Workload: inFile, After: baked}},
		Conditions: []model.ConditionChange{{Configuration: live, Webhook: "a", Add: seal}, {Configuration: live, Webhook: "b", Remove: seal}},
	}
	for want, got := range map[string]model.Changes{
		"[MutatingWebhookConfiguration guard Deployment guard/guard]": changes,
		"[MutatingWebhookConfiguration guard]":                        changes.Filter(model.Subject.FromCluster),
		"[Deployment guard/guard]":                                    changes.For(inFile),
	} {
		if subjects := fmt.Sprint(got.Subjects()); subjects != want {
			t.Errorf("got %s, want %s", subjects, want)
		}
	}
	if diff := cmp.Diff(model.Changes{
		Templates:  []model.TemplateChange{{Workload: inFile, Before: baked}},
		Conditions: []model.ConditionChange{{Configuration: live, Webhook: "a", Remove: seal}, {Configuration: live, Webhook: "b", Add: seal}},
	}, changes.Reversed()); diff != "" {
		t.Error(diff)
	}
}
