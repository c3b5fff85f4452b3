package agent

import (
	"context"
	"regexp"
	"strings"

	"github.com/containerd/ttrpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/wire"
	"github.com/narthex-dev/narthex/internal/peerpod/guest"
)

const (
	nameAnnotation      = "io.kubernetes.cri.sandbox-name"
	namespaceAnnotation = "io.kubernetes.cri.sandbox-namespace"
)

// A sandbox id becomes the name of a directory, and part of the name of a PodVM.
var validID = regexp.MustCompile(`^[a-z0-9]{1,64}$`)

type handler func(ctx context.Context, request wire.Message) (wire.Message, error)

func (a *agent) register(server *ttrpc.Server) {
	method := func(handle handler) ttrpc.Method {
		return func(ctx context.Context, unmarshal func(any) error) (any, error) {
			request, err := wire.Receive(unmarshal)
			if err != nil {
				return nil, status.Error(codes.InvalidArgument, err.Error())
			}
			response, err := handle(ctx, request)
			return response.Proto(), err
		}
	}
	sandboxMethod := func(name string, handle handler) ttrpc.Method {
		return method(func(ctx context.Context, request wire.Message) (wire.Message, error) {
			id := request.Text(1)
			if !validID.MatchString(id) {
				return nil, status.Errorf(codes.InvalidArgument,
					"the sandbox id %.100q is not 1 to %d lower-case letters and digits", id, maxIDLength)
			}
			response, err := handle(ctx, request)
			a.log.Info(name, "sandbox", id, "error", err)
			return response, err
		})
	}
	server.Register("hypervisor.Hypervisor", map[string]ttrpc.Method{
		"CreateVM": sandboxMethod("CreateVM", a.createVM),
		"StartVM":  sandboxMethod("StartVM", a.startVM),
		"StopVM":   sandboxMethod("StopVM", a.stopVM),
		"Version":  method(func(context.Context, wire.Message) (wire.Message, error) { return wire.Message{}.With(1, "0.0.0"), nil }),
	})
	server.Register("podvminfo.PodVMInfo", map[string]ttrpc.Method{"GetInfo": method(a.getInfo)})
}

// createVM ignores the shim's sizes, type and image. The controller takes those from the admitted pod.
func (a *agent) createVM(ctx context.Context, request wire.Message) (wire.Message, error) {
	id, annotations := request.Text(1), request.Map(2)
	pod := v1alpha1.PodRef{Namespace: annotations[namespaceAnnotation], Name: annotations[nameAnnotation]}
	// CRI-O names a sandbox k8s_POD_NAMESPACE_UID_ATTEMPT. No pod's name has an underscore.
	if parts := strings.Split(pod.Name, "_"); len(parts) == 5 {
		pod.Name, pod.UID = parts[1], types.UID(parts[3])
	}
	if pod.Namespace == "" || pod.Name == "" {
		return nil, status.Error(codes.InvalidArgument, "the annotations do not name a pod")
	}
	err := a.create(ctx, state{ID: id, Pod: pod, InitdataSHA256: guest.Digest(annotations[guest.InitdataAnnotation])}, request.Text(3))
	return wire.Message{}.With(1, a.store.path(id, relaySocket)), err
}

func (a *agent) startVM(ctx context.Context, request wire.Message) (wire.Message, error) {
	s := a.find(request.Text(1))
	if s == nil {
		return nil, status.Error(codes.NotFound, "there is no such sandbox")
	}
	return nil, s.start(ctx)
}

// stopVM succeeds even if the sandbox has not stopped yet, because the shim does not retry. The garbage collector does.
func (a *agent) stopVM(ctx context.Context, request wire.Message) (wire.Message, error) {
	if s := a.find(request.Text(1)); s != nil {
		select {
		case <-s.stopAsync("the shim called StopVM"):
		case <-ctx.Done():
		}
	}
	return nil, nil
}

func (a *agent) getInfo(ctx context.Context, request wire.Message) (wire.Message, error) {
	var instance string
	_ = wait.PollUntilContextCancel(ctx, 10*pollInterval, true, func(ctx context.Context) (bool, error) {
		for _, podVM := range a.podVMs.listCached(ctx) {
			pod := podVM.Spec.Pod
			if pod.Name == request.Text(1) && pod.Namespace == request.Text(2) && podVM.DeletionTimestamp == nil &&
				podVM.Status.Phase.Counts() {
				instance = podVM.Status.InstanceID
			}
		}
		return instance != "" || !request.Bool(3), nil
	}) // it ends when the caller gives up
	if instance == "" {
		return nil, status.Error(codes.NotFound, "the pod has no VM")
	}
	return wire.Message{}.With(1, instance), nil
}
