package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/agent/relay"
	"github.com/narthex-dev/narthex/internal/peerpod/guest"
)

const (
	dialInterval = 50 * time.Millisecond
	// knockTimeout is short, since TCP's own retries would sleep through the VM's start.
	knockTimeout = 500 * time.Millisecond
)

// boot asks for the VM and joins the sandbox to it.
func (s *sandbox) boot(ctx context.Context) error {
	a, own := s.agent, s.now()
	keys, err := guest.NewKeyPair(x509.ExtKeyUsageClientAuth)
	if err := cmp.Or(err, s.enter(starting)); err != nil {
		return err
	}
	vm, err := a.records.request(ctx, &v1alpha1.PodVM{ObjectMeta: metav1.ObjectMeta{Name: own.record()}, Spec: v1alpha1.PodVMSpec{
		Pod: own.Pod, SandboxID: own.ID, NodeName: a.NodeName, RequestedAt: metav1.NowMicro(),
		Connection: &v1alpha1.VMConnection{
			ClientCertificate: keys.Certificate, InitdataSHA256: own.InitdataSHA256, Network: own.Tunnel.Network,
		},
	}})
	if err != nil {
		return err
	}
	err = s.connect(ctx, vm, keys)
	if err == nil {
		err = s.enter(running)
	}
	switch {
	case err == nil:
		go a.report(own, v1alpha1.AgentReady)
	case !errors.Is(err, errStopped):
		// By now the kubelet may have given up, and would show only its own timeout.
		a.report(own, err.Error())
	}
	return err
}

func (a *agent) report(s state, text string) {
	if err := a.records.report(a.life, s.record(), text); err != nil {
		a.log.Warn("could not report on a sandbox", "sandbox", s.ID, "error", err)
	}
}

func (s *sandbox) connect(ctx context.Context, vm *v1alpha1.PodVM, keys guest.KeyPair) error {
	a, own := s.agent, s.now()
	peer, err := netip.ParseAddr(vm.Status.Address)
	if err != nil || !peer.Is4() {
		return fmt.Errorf("the VM's address %q is not IPv4", vm.Status.Address)
	}
	if err := own.Tunnel.Untrack(peer); err != nil {
		a.log.Warn("the tunnel's packets will take entries in the connection table", "sandbox", own.ID, "error", err)
	}
	if err := own.Tunnel.Build(peer); err != nil {
		return fmt.Errorf("building the tunnel: %w", err)
	}
	log, err := os.OpenFile(a.store.path(own.ID, "relay.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	target := relay.Target{
		Address: netip.AddrPortFrom(peer, a.ForwarderPort).String(), Client: keys, ServerCertificate: vm.Status.ServerCertificate,
	}
	remember := func(p relay.Process) error { return s.note(func(s *state) { s.Relay = &p }) }
	if err := relay.Start(target, a.store.path(own.ID, relaySocket), log, remember); err != nil {
		return fmt.Errorf("starting the relay: %w", err)
	}
	return a.awaitForwarder(ctx, vm.Name, target)
}

// awaitForwarder counts a complete handshake as ready: the VM listens only once the pod's network is built.
func (a *agent) awaitForwarder(ctx context.Context, record string, target relay.Target) error {
	ctx, cancel := context.WithTimeoutCause(ctx, a.ConnectTimeout, fmt.Errorf("the VM did not answer within %s", a.ConnectTimeout))
	defer cancel()
	var last error
	for {
		conn, err := target.Dial(ctx, knockTimeout)
		if err == nil {
			_ = conn.Close() // the handshake was all that it was for
			return nil
		}
		if deadline, _ := ctx.Deadline(); last == nil || ctx.Err() == nil && time.Now().Before(deadline) {
			last = err
		}
		if err := ended(a.records.cached(ctx, record)); err != nil && ctx.Err() == nil {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), last)
		case <-time.After(dialInterval):
		}
	}
}
