package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"

	"github.com/gofrs/flock"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/relay"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/tunnel"
)

const (
	stateVersion = 1
	stateFile    = "sandbox.json"
	// The tunnel ids do not overlap a cloud-api-adaptor's, which count up from 555000.
	firstTunnelID, lastTunnelID = 1 << 23, 1<<24 - 1
)

type phase string

const (
	created  phase = "created"
	starting phase = "starting"
	running  phase = "running"
	stopping phase = "stopping"
)

// state is a sandbox as it is stored. It is written before each thing that it describes
// is created, so that after a crash the next agent can find and remove all of them.
type state struct {
	Version        int             `json:"version"`
	ID             string          `json:"id"`
	Phase          phase           `json:"phase"`
	Pod            v1alpha1.PodRef `json:"pod"`
	InitdataSHA256 string          `json:"initdataSHA256,omitempty"`
	Tunnel         tunnel.Tunnel   `json:"tunnel"`
	Relay          *relay.Process  `json:"relay,omitempty"`
}

func (s state) podVMName() string { return v1alpha1.PodVMName(s.Pod.UID, s.ID) }

// store is a directory on the worker, with one subdirectory for each sandbox. A reboot empties it.
type store string

func (s store) path(name ...string) string {
	return filepath.Join(append([]string{string(s)}, name...)...)
}

// lock waits until no other agent runs on this worker. The lock is released by Close, or when the process exits.
func (s store) lock(ctx context.Context) (*flock.Flock, error) {
	lock := flock.New(s.path("agent.lock"))
	if _, err := lock.TryLockContext(ctx, pollInterval); err != nil {
		return nil, err
	}
	return lock, nil
}

func writeFileAtomically(path string, data []byte) error {
	if err := os.WriteFile(path+".next", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".next", path)
}

func (s store) save(sandbox state) error {
	sandbox.Version = stateVersion
	data, err := json.Marshal(sandbox)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.path(sandbox.ID), 0o700); err != nil {
		return err
	}
	return writeFileAtomically(s.path(sandbox.ID, stateFile), data)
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
		if err != nil {
			return nil, err
		}
		if err := json.Unmarshal(data, &sandbox); err != nil {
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

// nextTunnelID counts up and does not reuse freed ids, because a VM that is being deleted may still send with its id.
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
			return id, writeFileAtomically(path, fmt.Append(nil, id))
		}
	}
}
