package admission

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/admission/certs"
	"github.com/narthex-dev/narthex/internal/admission/registration"
	"github.com/narthex-dev/narthex/internal/operator"
	"github.com/narthex-dev/narthex/internal/policy"
)

const servicePort = 443

// Options configure the role.
type Options struct {
	Catalog *policy.Catalog
	// URL replaces the Service, for a Narthex that runs outside the cluster.
	URL string

	WebhookAddress string
	// WebhookToken puts a secret in the registered paths, without which the webhook server answers nobody.
	WebhookToken bool
	// ClientCAFile, if set, makes the webhook server demand a client certificate.
	ClientCAFile string

	WebhookTimeout      time.Duration
	CertificateLifetime time.Duration
	CertificateOverlap  time.Duration
	DrainDelay          time.Duration

	// Compile moves what it can of the chain into the API server. CompileSettle is how long that takes to load a change.
	Compile       bool
	CompileSettle time.Duration

	// PoolSteps returns what the VMPools put at the end of the chain.
	PoolSteps func([]v1alpha1.VMPool) []*policy.Policy
}

// Validate reports every option that is out of range.
func (o Options) Validate() error {
	var errs []error
	if o.WebhookTimeout < time.Second || o.WebhookTimeout > 30*time.Second {
		errs = append(errs, errors.New("the webhook timeout must be from 1s to 30s"))
	}
	if o.CompileSettle <= time.Second {
		errs = append(errs, errors.New("the compile settle time must be above 1s, which is how often the API server loads its policies"))
	}
	// A rotation starts with a third of the lifetime left, and takes two overlaps.
	if o.CertificateOverlap <= 0 || o.CertificateLifetime < 10*o.CertificateOverlap {
		errs = append(errs, errors.New("the certificate overlap must be above zero and at most a tenth of its lifetime"))
	}
	base, err := url.Parse(o.URL)
	if o.URL != "" && (err != nil || base.Scheme != "https" || base.Hostname() == "" || strings.Trim(base.Path, "/") != "") {
		errs = append(errs, errors.New("the webhook URL must be https://HOST[:PORT]"))
	}
	return errors.Join(errs...)
}

func (o Options) endpoint(install operator.Install) registration.Endpoint {
	endpoint := registration.Endpoint{URL: strings.TrimSuffix(o.URL, "/"), TimeoutSeconds: int32(o.WebhookTimeout.Seconds())}
	if o.URL == "" {
		endpoint.Service = &admissionv1.ServiceReference{Namespace: install.Namespace, Name: install.Name, Port: new(int32(servicePort))}
	}
	return endpoint
}

func (o Options) certificates(install operator.Install) certs.Settings {
	settings := certs.Settings{Host: install.Name + "." + install.Namespace + ".svc", Lifetime: o.CertificateLifetime, Overlap: o.CertificateOverlap}
	if base, err := url.Parse(o.URL); err == nil && o.URL != "" {
		settings.Host = base.Hostname()
	}
	return settings
}

func (o Options) tlsConfig(holder *certs.Holder) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: holder.Certificate}
	if o.ClientCAFile == "" {
		return config, nil
	}
	bundle, err := os.ReadFile(o.ClientCAFile)
	if err != nil {
		return nil, fmt.Errorf("reading the client CA: %w", err)
	}
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(bundle) {
		return nil, fmt.Errorf("%s holds no PEM certificate", o.ClientCAFile)
	}
	return config, nil
}
