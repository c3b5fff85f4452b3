package agent

import (
	"context"
	"errors"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/containerd/ttrpc"
)

const socketCheckInterval = time.Second

// serveSocket serves the shim's socket whenever no other process does. This agent holds the lock, so any other
// process that answers there is a cloud-api-adaptor. The agent never removes the file; the next agent replaces it.
func (a *agent) serveSocket(ctx context.Context, server *ttrpc.Server) error {
	var ownFile os.FileInfo
	var listener net.Listener
	waiting := false
	for ctx.Err() == nil {
		switch currentFile, err := os.Lstat(a.Socket); {
		case err == nil && ownFile != nil && os.SameFile(currentFile, ownFile):
		case a.socketInUse(ctx):
			if !waiting {
				a.log.Warn("another process serves the socket, so the agent waits for it to stop", "socket", a.Socket)
			}
			waiting = true
		default:
			if listener != nil {
				_ = listener.Close() // its file has been deleted or replaced
			}
			if listener, ownFile, err = a.listen(); err != nil {
				return err
			}
			go server.Serve(ctx, listener) //nolint:errcheck // it ends with the listener
			waiting = false
			a.log.Info("serving", "socket", a.Socket)
		}
		select {
		case <-ctx.Done():
		case <-time.After(socketCheckInterval):
		}
	}
	return nil
}

// socketInUse reports whether a process serves the socket. If it cannot tell, it reports true.
func (a *agent) socketInUse(ctx context.Context) bool {
	conn, err := (&net.Dialer{Timeout: socketCheckInterval}).DialContext(ctx, "unix", a.Socket)
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ENOENT)
}

// listen creates the socket under another name and renames it, so that it is never missing or open to other users.
func (a *agent) listen() (net.Listener, os.FileInfo, error) {
	tempPath := a.store.path("next.sock")
	_ = os.Remove(tempPath) // there is one only after a crash
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: tempPath})
	if err != nil {
		return nil, nil, err
	}
	listener.SetUnlinkOnClose(false)
	info, err := publishSocket(tempPath, a.Socket)
	if err != nil {
		_ = listener.Close()
		return nil, nil, err
	}
	return listener, info, nil
}

func publishSocket(from, to string) (os.FileInfo, error) {
	if err := os.Chmod(from, 0o600); err != nil {
		return nil, err
	}
	info, err := os.Lstat(from)
	if err != nil {
		return nil, err
	}
	return info, os.Rename(from, to)
}
