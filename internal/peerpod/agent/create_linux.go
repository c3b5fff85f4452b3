package agent

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/host"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/tunnel"
)

// directVolumes has an entry for each disk that a CSI driver leaves for Kata to attach.
const directVolumes = "/run/kata-containers/shared/direct-volumes"

// create stores a sandbox but requests no VM, because a shim that fails before StartVM never calls StopVM.
func (a *agent) create(ctx context.Context, s state, namespacePath string) (err error) {
	if s.Tunnel, err = a.planTunnel(namespacePath); err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if s.Pod, err = a.podVMs.resolvePod(ctx, s.Pod); err != nil {
		return err
	}
	if err := refuseDirectVolumes(s.Pod); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sandboxes[s.ID] != nil {
		return status.Error(codes.AlreadyExists, "there is a sandbox of that id")
	}
	inUse := map[int32]bool{}
	for _, other := range a.sandboxes {
		inUse[other.snapshot().Tunnel.Network.TunnelID] = true
	}
	if s.Tunnel.Network.TunnelID, err = a.store.nextTunnelID(func(id int32) bool { return inUse[id] }); err != nil {
		return err
	}
	s.Phase = created
	if err := a.store.save(s); err != nil {
		return err
	}
	a.sandboxes[s.ID] = a.newSandbox(s)
	return nil
}

func (a *agent) planTunnel(namespacePath string) (t tunnel.Tunnel, err error) {
	if t.Namespace, err = tunnel.Find(namespacePath); err != nil {
		return t, err
	}
	if t.Network, err = t.Namespace.Inspect(); err != nil {
		return t, err
	}
	t.Network.TunnelPort = int32(a.TunnelPort)
	t.Network.WorkerAddress, err = tunnel.WorkerAddress(a.TunnelInterface)
	return t, err
}

// refuseDirectVolumes keeps a pod from writing to an empty directory where it expects its disk.
func refuseDirectVolumes(pod v1alpha1.PodRef) error {
	return host.Do(func() error {
		entries, err := os.ReadDir(directVolumes)
		if err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			path, _ := base64.URLEncoding.DecodeString(entry.Name())
			if _, rest, own := strings.Cut(string(path), fmt.Sprintf("/%s/volumes/kubernetes.io~csi/", pod.UID)); own {
				return status.Errorf(codes.Unimplemented, "the volume %s is a direct CSI disk, which Narthex cannot attach to a VM",
					strings.TrimSuffix(rest, "/mount"))
			}
		}
		return nil
	})
}
