package registration

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/store"
)

func TestEverySuspensionEndsWhileNarthexIsDown(t *testing.T) {
	plan := Plan{Now: time.Now()}
	for i := range maxResumeTimes + 3 {
		object := store.NewObject()
		object.SetName(fmt.Sprint("policy-", i))
		object.Object["spec"] = map[string]any{"match": map[string]any{
			"namespaceSelector": map[string]any{"matchLabels": map[string]any{"team": fmt.Sprint(i)}},
		}}
		record, err := store.Read(object)
		if err != nil {
			t.Fatal(err)
		}
		record.Status.Suspensions = []v1alpha1.Suspension{{Until: metav1.NewTime(plan.Now.Add(time.Duration(i+1) * time.Hour))}}
		plan.Policies = append(plan.Policies, record)
	}
	webhooks := plan.resumeWebhooks()
	for i := range plan.Policies {
		due := plan.Policies[min(i, maxResumeTimes-1)].SuspendedUntil(plan.Now).UTC().Format(time.RFC3339)
		if !slices.ContainsFunc(webhooks, func(w admissionv1.ValidatingWebhook) bool {
			selector, err := metav1.LabelSelectorAsSelector(w.NamespaceSelector)
			return err == nil && selector.Matches(labels.Set{"team": fmt.Sprint(i)}) && strings.Contains(w.MatchConditions[0].Expression, due)
		}) {
			t.Errorf("no entry covers the pods of policy %d from %s", i, due)
		}
	}
}
