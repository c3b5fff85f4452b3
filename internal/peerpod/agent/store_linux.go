package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/relay"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/tunnel"
)

const (
	stateVersion = 1
	stateFile    = "sandbox.json"
	// The tunnel ids stay clear of a cloud-api-adaptor's, which count up from 555000.
	firstTunnelID, lastTunnelID = 1 << 23, 1<<24 - 1
)

type phase string

const (
	created  phase = "created"
	starting phase = "starting"
	running  phase = "running"
	stopping phase = "stopping"
)

// state is written before each thing that it describes is made, so a crash leaves nothing unnamed.
type state struct {
	Version        int             `json:"version"`
	ID             string          `json:"id"`
	Phase          phase           `json:"phase"`
	Pod            v1alpha1.PodRef `json:"pod"`
	InitdataSHA256 string          `json:"initdataSHA256,omitempty"`
	Tunnel         tunnel.Tunnel   `json:"tunnel"`
	Relay          *relay.Process  `json:"relay,omitempty"`
}

func (s state) record() string { return v1alpha1.PodVMName(s.Pod.UID, s.ID) }

// store is a folder on the worker that a reboot empties, with a folder for each sandbox.
type store string

func (s store) path(name ...string) string {
	return filepath.Join(append([]string{string(s)}, name...)...)
}

// lock waits until no other agent runs on this worker. Closing the file, or dying, passes it on.
func (s store) lock(ctx context.Context) (*os.File, error) {
	file, err := os.OpenFile(s.path("agent.lock"), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if err := wait.PollUntilContextCancel(ctx, glance, true, func(context.Context) (bool, error) {
		if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); !errors.Is(err, syscall.EWOULDBLOCK) {
			return true, err
		}
		return false, nil
	}); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func replace(path string, data []byte) error {
	if err := os.WriteFile(path+".next", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".next", path)
}

func (s store) save(sandbox state) error {
	sandbox.Version = stateVersion
	data, err := json.Marshal(sandbox)
	return cmp.Or(err, os.MkdirAll(s.path(sandbox.ID), 0o700), replace(s.path(sandbox.ID, stateFile), data))
}

// load fails on a state that it cannot read: an agent that ignored one would delete a running pod's VM.
func (s store) load() (all []state, err error) {
	entries, err := os.ReadDir(string(s))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		var sandbox state
		path := s.path(entry.Name(), stateFile)
		data, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			_ = os.RemoveAll(s.path(entry.Name())) // a crash came before the first write, or during the removal
			continue
		}
		if err := cmp.Or(err, json.Unmarshal(data, &sandbox)); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if sandbox.Version != stateVersion || sandbox.ID != entry.Name() {
			return nil, fmt.Errorf("%s: version %d, of the sandbox %q; this build reads version %d",
				path, sandbox.Version, sandbox.ID, stateVersion)
		}
		all = append(all, sandbox)
	}
	return all, nil
}

// nextTunnelID counts on, and does not fill gaps: a VM that is being deleted may still send with its id.
func (s store) nextTunnelID(inUse func(int32) bool) (int32, error) {
	path := s.path("last.id")
	text, _ := os.ReadFile(path)
	last, err := strconv.ParseInt(string(text), 10, 32)
	if err != nil {
		// After a reboot the VMs from before it are still there for a while.
		last = firstTunnelID + rand.Int64N(lastTunnelID-firstTunnelID)
	}
	for id := int32(last) + 1; ; id++ {
		if id < firstTunnelID || id > lastTunnelID {
			id = firstTunnelID
		}
		if !inUse(id) {
			return id, replace(path, fmt.Append(nil, id))
		}
	}
}
