// Package relay joins one sandbox's shim to the Kata agent in its VM. The shim never
// reconnects, so each relay is a process of its own that outlives the node's agent.
package relay

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/narthex-dev/narthex/internal/peerpod/guest"
)

// Command is the hidden subcommand that runs a relay.
const Command = "relay"

const dialTimeout = 10 * time.Second

// Target is one VM's forwarder, and the keys to it.
type Target struct {
	Address           string
	Client            guest.KeyPair
	ServerCertificate string
}

// Dial connects to the VM, giving TCP so long to answer, and returns once the handshake is complete.
func (t Target) Dial(ctx context.Context, patience time.Duration) (net.Conn, error) {
	config, err := t.Client.ClientConfig(t.ServerCertificate)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience+dialTimeout)
	defer cancel()
	plain, err := (&net.Dialer{Timeout: patience}).DialContext(ctx, "tcp", t.Address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(plain, config)
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, errors.Join(err, plain.Close())
	}
	return conn, nil
}

// Serve gives each of listener's connections one of its own to the VM, until ctx ends.
func (t Target) Serve(ctx context.Context, listener net.Listener, log *slog.Logger) error {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		shim, err := listener.Accept()
		if err != nil {
			return errors.Join(ctx.Err(), err)
		}
		go func() {
			if err := t.join(ctx, shim); err != nil && !errors.Is(err, io.EOF) {
				log.Warn("a connection has ended", "error", err)
			}
		}()
	}
}

// join ends both connections when either ends, so that the shim learns of a lost VM.
func (t Target) join(ctx context.Context, shim net.Conn) error {
	defer shim.Close()
	vm, err := t.Dial(ctx, dialTimeout)
	if err != nil {
		return err
	}
	defer vm.Close()
	ended := make(chan error, 2)
	go func() { ended <- forward(vm, shim) }()
	go func() {
		_, err := io.Copy(shim, vm)
		ended <- err
	}()
	return <-ended
}
