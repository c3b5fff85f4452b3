//go:build linux

package main

import (
	"context"
	"os"
	"strings"
	"sync"

	"github.com/containerd/ttrpc"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// registerAgent answers as if every container ran until it is signalled. Each request is
// read as a message whose first field, the container's id, is a string.
func registerAgent(server *ttrpc.Server) {
	var lives sync.Map
	lifeOf := func(id string) (context.Context, context.CancelFunc) {
		type life struct {
			context.Context
			end context.CancelFunc
		}
		ctx, end := context.WithCancel(context.Background())
		known, _ := lives.LoadOrStore(id, life{ctx, end})
		return known.(life).Context, known.(life).end
	}
	method := func(name string) ttrpc.Method {
		return func(ctx context.Context, unmarshal func(any) error) (any, error) {
			request, answer := &wrapperspb.BytesValue{}, &wrapperspb.Int32Value{}
			err := unmarshal(request)
			switch life, end := lifeOf(string(request.GetValue())); name {
			case "Check":
				answer.Value = 1
			case "CreateContainer":
				err = os.WriteFile(provisioned+"container", request.ProtoReflect().GetUnknown(), 0o644)
			case "SignalProcess":
				end()
			case "WaitProcess", "ReadStdout", "ReadStderr", "GetOOMEvent":
				select {
				case <-life.Done():
				case <-ctx.Done():
				}
			}
			return answer, err
		}
	}
	for service, names := range map[string]string{
		"grpc.Health": "Check Version",
		"grpc.AgentService": `CreateSandbox DestroySandbox GetGuestDetails SetPolicy CopyFile OnlineCPUMem GetOOMEvent CreateContainer StartContainer RemoveContainer
			UpdateContainer StatsContainer SignalProcess WaitProcess ReadStdout ReadStderr WriteStdin CloseStdin UpdateEphemeralMounts RemoveStaleVirtiofsShareMounts`,
	} {
		methods := map[string]ttrpc.Method{}
		for name := range strings.FieldsSeq(names) {
			methods[name] = method(name)
		}
		server.Register(service, methods)
	}
}
