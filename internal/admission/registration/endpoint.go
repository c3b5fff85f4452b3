// Package registration decides what the API server sends to Narthex, and writes
// that into the two webhook configurations that the chart ships.
package registration

import (
	"bytes"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"
)

// Name is the name of both webhook configurations.
const Name = "narthex"

// The webhook server's routes.
const (
	MutatePath   = "/mutate-pods"
	ValidatePath = "/validate-pods"
	WarnPath     = "/warn-pods"
	PolicyPath   = "/validate-podpolicies"
)

// PolicyWebhook names the webhook that validates PodPolicies. It is always registered.
const PolicyWebhook = "podpolicies.narthex.dev"

// Endpoint is how the API server reaches Narthex.
type Endpoint struct {
	// Service also names Narthex's Deployment. It is nil when URL is set.
	Service *admissionv1.ServiceReference
	// URL is the server's base, for a Narthex that runs outside the cluster.
	URL            string
	Token          Token
	CABundle       []byte
	TimeoutSeconds int32
}

func (e Endpoint) client(path string) admissionv1.WebhookClientConfig {
	path = e.Token.prefix() + path
	if e.Service == nil {
		return admissionv1.WebhookClientConfig{URL: new(e.URL + path), CABundle: e.CABundle}
	}
	service := e.Service.DeepCopy()
	service.Path = &path
	return admissionv1.WebhookClientConfig{Service: service, CABundle: e.CABundle}
}

// Endpoint returns what the last registration used, if there was one.
func (c Configurations) Endpoint() (Endpoint, bool) {
	for _, webhook := range c.Validating.Webhooks {
		if webhook.Name == PolicyWebhook {
			config := webhook.ClientConfig
			_, url := CutToken(ptr.Deref(config.URL, ""))
			return Endpoint{
				Service: config.Service, URL: strings.TrimSuffix(url, PolicyPath), Token: TokenOf(config),
				CABundle: config.CABundle, TimeoutSeconds: ptr.Deref(webhook.TimeoutSeconds, 0),
			}, true
		}
	}
	return Endpoint{}, false
}

// Trusted returns the CA bundle that every webhook has, or nil if they differ.
func (c Configurations) Trusted() []byte {
	endpoint, _ := c.Endpoint()
	for _, webhook := range c.Mutating.Webhooks {
		if !bytes.Equal(webhook.ClientConfig.CABundle, endpoint.CABundle) {
			return nil
		}
	}
	return endpoint.CABundle
}
