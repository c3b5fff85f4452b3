// Package host lets the agent, in its container, act as a process of the worker itself.
// It needs the worker's process namespace, and privileges.
package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

const cgroupRoot, cgroupName = "/sys/fs/cgroup", "narthex-relays"

// Do runs work on a thread that sees the worker's files and cgroups. A process that work starts does too.
func Do(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // never unlocked, so that the thread ends with the goroutine
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot exit, and /proc would show its namespaces as the process's. So use another.
			done <- Do(work)
			runtime.UnlockOSThread()
			return
		}
		if err := enterNamespaces(); err != nil {
			done <- fmt.Errorf("entering the worker's namespaces, which needs hostPID and privileges: %w", err)
			return
		}
		done <- work()
	}()
	return <-done
}

func enterNamespaces() error {
	// A thread that shares its root directory with others may not change mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	for _, kind := range []string{"cgroup", "ipc", "mnt"} {
		namespace, err := os.Open("/proc/1/ns/" + kind)
		if err != nil {
			return err
		}
		err = unix.Setns(int(namespace.Fd()), 0)
		_ = namespace.Close() // it was opened only for reading
		if err != nil {
			return err
		}
	}
	return nil
}

// MoveToRelayCgroup moves a process out of the agent's cgroups, so that it is not killed when the agent's container stops.
func MoveToRelayCgroup(pid int) error {
	return Do(func() error {
		hierarchies, _ := filepath.Glob(cgroupRoot + "/cgroup.procs") // the patterns are well formed
		if len(hierarchies) == 0 {
			hierarchies, _ = filepath.Glob(cgroupRoot + "/*/cgroup.procs") // version 1 has one for each controller
		}
		if len(hierarchies) == 0 {
			return errors.New("the worker has no cgroups at " + cgroupRoot)
		}
		for _, procs := range hierarchies {
			if err := joinCgroup(filepath.Dir(procs), pid); err != nil {
				return fmt.Errorf("moving the relay out of the agent's cgroup: %w", err)
			}
		}
		return nil
	})
}

func joinCgroup(hierarchy string, pid int) error {
	cgroup := filepath.Join(hierarchy, cgroupName)
	if err := os.Mkdir(cgroup, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	// A version 1 cpuset starts empty, and takes no process until it is filled.
	for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
		if all, err := os.ReadFile(filepath.Join(hierarchy, name)); err == nil {
			if err := os.WriteFile(filepath.Join(cgroup, name), all, 0); err != nil {
				return err
			}
		}
	}
	return os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
}
