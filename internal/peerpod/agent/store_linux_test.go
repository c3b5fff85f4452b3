package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// After an upgrade, the new agent must read the state that the old one stored.
const versionOne = `{"version": 1, "id": "abc", "phase": "running", "pod": {"namespace": "n", "name": "p", "uid": "u"}, "relay": {"pid": 7, "startTime": 8},
  "tunnel": {"namespace": {"path": "/run/netns/x", "inode": 9}, "network": {"interface": "eth0", "tunnelID": 8388608, "tunnelPort": 4789}}}`

func TestStoredSandboxesAreReadOrRefused(t *testing.T) {
	s := store(t.TempDir())
	load := func(text string) ([]state, error) {
		if err := errors.Join(os.MkdirAll(s.path("abc"), 0o700), os.MkdirAll(s.path("unwritten"), 0o700),
			os.WriteFile(s.path("abc", stateFile), []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
		return s.load()
	}
	all, err := load(versionOne)
	if err != nil || len(all) != 1 {
		t.Fatalf("got %v and %v", all, err)
	}
	got := fmt.Sprintln(all[0].podVMName(), all[0].Phase, *all[0].Relay, all[0].Tunnel.Namespace, all[0].Tunnel.Network.TunnelID)
	if got != "u-abc running {7 8} {/run/netns/x 9} 8388608\n" {
		t.Error(got)
	}
	for _, text := range []string{"{", strings.Replace(versionOne, "1", "2", 1), strings.Replace(versionOne, "abc", "../x", 1)} {
		if _, err := load(text); !strings.Contains(fmt.Sprint(err), s.path("abc", stateFile)) {
			t.Errorf("%.30s gave %v", text, err)
		}
	}
}

func TestTunnelIDsWrapAroundThoseInUse(t *testing.T) {
	s := store(t.TempDir())
	if err := writeFileAtomically(s.path("last.id"), fmt.Append(nil, lastTunnelID-1)); err != nil {
		t.Fatal(err)
	}
	for _, want := range []int32{lastTunnelID, firstTunnelID + 1, firstTunnelID + 2} {
		if got, err := s.nextTunnelID(func(id int32) bool { return id == firstTunnelID }); got != want || err != nil {
			t.Errorf("got %d and %v, want %d", got, err, want)
		}
	}
}

func TestOnlyOneAgentHoldsTheLock(t *testing.T) {
	s := store(t.TempDir())
	first, err := s.lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 5*pollInterval)
	defer cancel()
	if _, err := s.lock(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v while the lock was held", err)
	}
	if err := first.Close(); err != nil {
		t.Fatal(err)
	}
	second, err := s.lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer second.Close()
}
