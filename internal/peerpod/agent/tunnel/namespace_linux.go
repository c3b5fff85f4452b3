// Package tunnel connects a pod's network namespace on the worker to its VM over VXLAN.
package tunnel

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/narthex-dev/narthex/internal/peerpod/agent/host"
)

var errNoNamespace = errors.New("there is no such network namespace")

// Namespace identifies a pod's network namespace. The inode tells it from a later namespace at the same path.
type Namespace struct {
	Path  string `json:"path"`
	Inode uint64 `json:"inode"`
}

// Find returns the namespace at path. It refuses the worker's own, because the tunnel would take the worker's traffic.
func Find(path string) (Namespace, error) {
	handle, inode, err := open(path)
	if err != nil {
		return Namespace{}, fmt.Errorf("%.200q: %w", path, err)
	}
	defer handle.Close()
	var own unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &own); err != nil {
		return Namespace{}, fmt.Errorf("finding the worker's network namespace: %w", err)
	}
	if own.Ino == inode {
		return Namespace{}, errors.New("a peer pod cannot share its worker's network")
	}
	return Namespace{Path: path, Inode: inode}, nil
}

// open checks the file system type first, because opening a device or a pipe has side effects.
func open(path string) (handle netns.NsHandle, inode uint64, err error) {
	err = host.Do(func() (err error) {
		var system unix.Statfs_t
		switch err := unix.Statfs(path, &system); {
		case !filepath.IsAbs(path) || errors.Is(err, fs.ErrNotExist) || err == nil && system.Type != unix.NSFS_MAGIC:
			return errNoNamespace
		case err != nil:
			return err
		}
		handle, err = netns.GetFromPath(path)
		return err
	})
	if err != nil {
		return netns.None(), 0, err
	}
	var stat unix.Stat_t
	if kind, err := unix.IoctlRetInt(int(handle), unix.NS_GET_NSTYPE); err != nil || kind != unix.CLONE_NEWNET ||
		unix.Fstat(int(handle), &stat) != nil {
		return netns.None(), 0, errors.Join(errNoNamespace, handle.Close())
	}
	return handle, stat.Ino, nil
}

func (n Namespace) withHandle(work func(inside *netlink.Handle, handle netns.NsHandle) error) error {
	handle, inode, err := open(n.Path)
	if err != nil {
		return err
	}
	defer handle.Close()
	if inode != n.Inode {
		return errNoNamespace
	}
	inside, err := netlink.NewHandleAt(handle, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	return work(inside, handle)
}

// Gone reports whether the namespace has been removed. If it cannot tell, it reports false.
func (n Namespace) Gone() bool {
	return errors.Is(n.withHandle(func(*netlink.Handle, netns.NsHandle) error { return nil }), errNoNamespace)
}
