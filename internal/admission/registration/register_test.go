package registration

import (
	"fmt"
	"slices"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
)

func TestTheSealOfTheLastWorkingTemplateOutlastsFailedRollouts(t *testing.T) {
	c := Configurations{Validating: &admissionv1.ValidatingWebhookConfiguration{}}
	rollOut := func(version int, status appsv1.DeploymentStatus) []admissionv1.MatchCondition {
		own := &OwnDeployment{Deployment: &appsv1.Deployment{Status: status}}
		own.Spec.Template.Labels = map[string]string{"version": fmt.Sprint(version)}
		seals, err := c.seals(own)
		if err != nil {
			t.Fatal(err)
		}
		c.Validating.Webhooks = []admissionv1.ValidatingWebhook{
			{MatchConditions: seals}, {MatchConditions: []admissionv1.MatchCondition{changesPod}},
		}
		return seals
	}
	finished := appsv1.DeploymentStatus{Replicas: 2, UpdatedReplicas: 2, AvailableReplicas: 2}
	working := rollOut(0, finished)[0]
	for version := 1; version < 10; version++ {
		seals := rollOut(version, appsv1.DeploymentStatus{Replicas: 3, UpdatedReplicas: 1, AvailableReplicas: 2})
		if len(seals) != min(version+1, maxSeals) || !slices.Contains(seals, working) {
			t.Fatalf("version %d has %d seals; the working one is among them: %t", version, len(seals), slices.Contains(seals, working))
		}
	}
	if seals := rollOut(9, finished); len(seals) != 1 || seals[0] == working {
		t.Errorf("a finished rollout has %d seals", len(seals))
	}
}
