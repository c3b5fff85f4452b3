package registration

import (
	"crypto/rand"
	"regexp"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

const (
	// TokenFlag is the flag of "narthex serve" that turns tokens on. In a pod template, it shows that the build knows them.
	TokenFlag = "webhook-token"
	// tokenLifetime bounds the use of a token that the API server has quoted in the error for a failed call.
	tokenLifetime = 10 * time.Minute
)

var tokenSegment = regexp.MustCompile(`/token-[a-z2-7]{26}/`)

// Token is the secret first segment of every registered path, by which the webhook server knows the API server.
// The empty Token stands for paths without one.
type Token string

// NewToken returns a random Token. A Service's path may hold only lower-case names.
func NewToken() Token { return Token("token-" + strings.ToLower(rand.Text()[:26])) }

func (t Token) prefix() string {
	if t == "" {
		return ""
	}
	return "/" + string(t)
}

// CutToken returns the token in a path or URL, and the rest without it.
func CutToken(address string) (token Token, rest string) {
	at := tokenSegment.FindStringIndex(address)
	if at == nil {
		return "", address
	}
	return Token(address[at[0]+1 : at[1]-1]), address[:at[0]] + address[at[1]-1:]
}

// TokenOf returns the token that the API server sends to a webhook.
func TokenOf(config admissionv1.WebhookClientConfig) Token {
	token, _ := CutToken(ptr.Deref(addressOf(config), ""))
	return token
}

// addressOf returns the URL of a webhook, or its path if it is behind a Service.
func addressOf(config admissionv1.WebhookClientConfig) *string {
	if config.Service != nil {
		return config.Service.Path
	}
	return config.URL
}

// WithoutToken returns a copy of c whose paths have no token.
func (c Configurations) WithoutToken() Configurations {
	stripped := Configurations{Mutating: c.Mutating.DeepCopy(), Validating: c.Validating.DeepCopy()}
	for _, w := range stripped.Mutating.Webhooks {
		removeToken(w.ClientConfig)
	}
	for _, w := range stripped.Validating.Webhooks {
		removeToken(w.ClientConfig)
	}
	return stripped
}

func removeToken(config admissionv1.WebhookClientConfig) {
	if address := addressOf(config); address != nil {
		_, *address = CutToken(*address)
	}
}

// TokenRotator decides which token the leader registers. Its zero value is ready for a new leader.
//
// A build that predates tokens serves only paths without one. So tokens start only when all such replicas
// are gone, and stop as soon as the Deployment is rolled back to one, before its first pod is ready.
type TokenRotator struct {
	token           Token
	issued          time.Time
	rolloutFinished time.Time
}

// Next returns the token to register now. own is nil if Narthex has no Deployment.
func (r *TokenRotator) Next(current Configurations, own *OwnDeployment, now time.Time) Token {
	switch {
	case own != nil && !own.KnowsTokens():
		*r = TokenRotator{}
	case r.token == "" && own != nil && !r.olderReplicasGone(current, own, now):
	case r.token == "" || now.Sub(r.issued) >= tokenLifetime:
		// A new leader never keeps the old token: it may follow an outage, in which every failed call disclosed that.
		r.token, r.issued = NewToken(), now
	}
	return r.token
}

func (r *TokenRotator) olderReplicasGone(current Configurations, own *OwnDeployment, now time.Time) bool {
	endpoint, registered := current.Endpoint()
	if endpoint.Token != "" {
		return true
	}
	if own.Status.ObservedGeneration != own.Generation || own.Status.UpdatedReplicas != own.Status.Replicas {
		r.rolloutFinished = time.Time{}
		return false
	}
	if r.rolloutFinished.IsZero() {
		r.rolloutFinished = now
	}
	// The status leaves out pods that are terminating, which still answer on their open connections.
	grace := ptr.Deref(own.Spec.Template.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	return !registered || now.Sub(r.rolloutFinished) >= time.Duration(grace)*time.Second
}

// KnowsTokens reports whether the Deployment's new pods serve paths that have a token.
func (o *OwnDeployment) KnowsTokens() bool {
	return slices.ContainsFunc(o.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
		return slices.Contains(c.Args, "--"+TokenFlag)
	})
}
