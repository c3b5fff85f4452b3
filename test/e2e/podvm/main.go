//go:build linux

// Command podvm stands in for the stock pod VM image in the tests' guest. It reads user data
// as strictly as that does, builds the same network, and answers for a Kata agent that runs
// no containers. It shares no code with Narthex's side of those formats.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log"
	"net/http"

	"github.com/containerd/ttrpc"
)

func main() { log.Fatal(run()) }

func run() error {
	if err := provision("/cidata/user-data"); err != nil {
		return err
	}
	config, err := readConfig()
	if err != nil {
		return err
	}
	inPod, err := config.Network.build()
	if err != nil {
		return err
	}
	go http.Serve(inPod, http.FileServer(http.Dir(provisioned))) //nolint:errcheck // it ends with the VM
	pair, pairErr := tls.X509KeyPair([]byte(config.ServerCert), []byte(config.ServerKey))
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM([]byte(config.ClientCA))
	listener, listenErr := tls.Listen("tcp", ":15150", &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients,
	})
	server, err := ttrpc.NewServer()
	if err := errors.Join(pairErr, listenErr, err); err != nil {
		return err
	}
	registerAgent(server)
	return server.Serve(context.Background(), listener)
}
