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

const socketInterval = time.Second

// keepSocket serves the shim's socket whenever nobody else does. The agent holds the lock, so
// whoever else answers there is a cloud-api-adaptor. The file is never removed: after this
// agent, it is for the next to replace.
func (a *agent) keepSocket(ctx context.Context, server *ttrpc.Server) error {
	var own os.FileInfo
	var listener net.Listener
	waiting := false
	for ctx.Err() == nil {
		switch now, err := os.Lstat(a.Socket); {
		case err == nil && own != nil && os.SameFile(now, own):
		case a.answered(ctx):
			if !waiting {
				a.log.Warn("another process serves the socket, so the agent waits for it to stop", "socket", a.Socket)
			}
			waiting = true
		default:
			if listener != nil {
				_ = listener.Close() // it has no name any more
			}
			if listener, own, err = a.listen(); err != nil {
				return err
			}
			go server.Serve(ctx, listener) //nolint:errcheck // it ends with the listener
			waiting = false
			a.log.Info("serving", "socket", a.Socket)
		}
		select {
		case <-ctx.Done():
		case <-time.After(socketInterval):
		}
	}
	return nil
}

// answered takes any doubt for a yes.
func (a *agent) answered(ctx context.Context) bool {
	conn, err := (&net.Dialer{Timeout: socketInterval}).DialContext(ctx, "unix", a.Socket)
	if err == nil {
		_ = conn.Close()
	}
	return !errors.Is(err, syscall.ECONNREFUSED) && !errors.Is(err, syscall.ENOENT)
}

// listen moves the socket into place ready made, so that it is never missing or open to all.
func (a *agent) listen() (net.Listener, os.FileInfo, error) {
	staged := a.store.path("next.sock")
	_ = os.Remove(staged) // there is one only after a crash
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: staged})
	if err != nil {
		return nil, nil, err
	}
	listener.SetUnlinkOnClose(false)
	info, err := os.Lstat(staged)
	if err = errors.Join(err, os.Chmod(staged, 0o600)); err == nil {
		err = os.Rename(staged, a.Socket)
	}
	if err != nil {
		return nil, nil, errors.Join(err, listener.Close())
	}
	return listener, info, nil
}
