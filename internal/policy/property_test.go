package policy_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/narthex-dev/narthex/internal/kube/podjson"
	"github.com/narthex-dev/narthex/internal/policy"
	"github.com/narthex-dev/narthex/internal/policy/policytest"
	"github.com/narthex-dev/narthex/test/seeded"
)

// forMutatedPods gives property each generated pod that no mutation refuses, before and after.
func forMutatedPods(t *testing.T, property func(t *rapid.T, chain *policy.Chain, before, after []byte)) {
	t.Helper()
	changed := 0
	seeded.Check(t, func(rt *rapid.T) {
		chain := policytest.Chain(rt, policytest.Catalog(rt), "steps: "+policytest.GenerateSteps(rt),
			"steps: "+policytest.GenerateSteps(rt))
		pod := "{" + policytest.GeneratePod(rt) + "}"
		in := policytest.Create(rt, pod)
		result := chain.Mutate(t.Context(), in)
		if len(result.Failures) > 0 {
			rt.Skip("refused")
		}
		changed += min(1, len(podjson.Changes(in.Pod.Pod, result.Pod)))
		before := policytest.JSON(rt, pod)
		property(rt, chain, before, policytest.Patched(rt, before, in.Pod, result.Pod))
	})
	if changed < 50 {
		t.Errorf("only %d pods were changed, which proves little", changed)
	}
}

func TestASecondPassChangesNothing(t *testing.T) {
	forMutatedPods(t, func(rt *rapid.T, chain *policy.Chain, _, after []byte) {
		in := policytest.Create(rt, string(after))
		second := chain.Mutate(t.Context(), in)
		if patch, err := in.Pod.Patch(second.Pod); patch != nil || err != nil || len(second.Failures) > 0 {
			rt.Fatalf("patch %s, error %v, failures %v", patch, err, second.Failures)
		}
	})
}

func TestUnknownFieldsStayInTheirObjects(t *testing.T) {
	forMutatedPods(t, func(rt *rapid.T, _ *policy.Chain, before, after []byte) {
		if diff := cmp.Diff(newerFields(rt, before), newerFields(rt, after)); diff != "" {
			rt.Fatalf("(-before +after)\n%s", diff)
		}
	})
}

func TestCELSeesUnknownFieldsWhereThePatchLeavesThem(t *testing.T) {
	forMutatedPods(t, func(rt *rapid.T, _ *policy.Chain, before, after []byte) {
		object, err := policytest.Pod(rt, string(before)).Object(policytest.Pod(rt, string(after)).Pod)
		if err != nil {
			rt.Fatal(err)
		}
		seen, _ := json.Marshal(object)
		if diff := cmp.Diff(newerFields(rt, after), newerFields(rt, seen)); diff != "" {
			rt.Fatalf("(-patched +seen)\n%s", diff)
		}
	})
}

// newerFields lists each unknown field with the names of the things around it.
func newerFields(t *rapid.T, data []byte) []string {
	var root any
	if err := json.Unmarshal(data, &root); err != nil {
		t.Fatal(err)
	}
	var found []string
	var walk func(node any, path string)
	walk = func(node any, path string) {
		switch node := node.(type) {
		case map[string]any:
			for key, value := range node {
				walk(value, fmt.Sprint(path, "(", node["name"], node["key"], node["matchFields"], ").", key))
			}
		case []any:
			for _, item := range node {
				walk(item, path)
			}
		default:
			if strings.HasSuffix(path, policytest.NewerField) {
				found = append(found, fmt.Sprint(path, "=", node))
			}
		}
	}
	walk(root, "")
	slices.Sort(found)
	return found
}
