package aws

import (
	"errors"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/smithy-go"

	"github.com/narthex-dev/narthex/internal/peerpod/provider"
)

// After ErrThrottled or ErrRejected the controller assumes that no VM exists, so no other error may be taken for them.
func TestClassifyCreate(t *testing.T) {
	for code, want := range map[string]error{
		"RequestLimitExceeded":         provider.ErrThrottled,
		"InvalidAMIID.NotFound":        provider.ErrRejected,
		"UnsupportedOperation":         provider.ErrRejected,
		"MissingParameter":             provider.ErrRejected,
		"InternalError":                nil,
		"IdempotentParameterMismatch":  nil,
		"InsufficientInstanceCapacity": nil,
	} {
		err := classifyCreate("running", &smithy.GenericAPIError{Code: code})
		for _, definite := range []error{provider.ErrThrottled, provider.ErrRejected} {
			if err == nil || errors.Is(err, definite) != errors.Is(want, definite) {
				t.Errorf("%s: got %v, want %v", code, err, want)
			}
		}
	}
}

func TestInstanceStates(t *testing.T) {
	for state, want := range map[types.InstanceStateName]provider.VM{
		"pending":       {State: provider.Active},
		"running":       {State: provider.Active, Address: "192.0.2.1"},
		"stopped":       {State: provider.Stopped},
		"shutting-down": {State: provider.Stopped},
		"terminated":    {State: provider.Gone},
		"a-new-state":   {State: provider.Stopped},
	} {
		if got := vmOf(types.Instance{State: &types.InstanceState{Name: state}, PrivateIpAddress: new("192.0.2.1")}); got != want {
			t.Errorf("%s: got %+v, want %+v", state, got, want)
		}
	}
}
