package vm

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/provider"
)

const credentialsLifetime = time.Minute

// Clouds gives each pool its provider, behind a rate limit and a timeout.
type Clouds struct {
	// Secrets must not read from a cache.
	Secrets         client.Reader
	SecretNamespace string
	Cluster         string
	Connect         provider.Factory
	Timeout         time.Duration
	// Rate is the most calls a second for one pool.
	Rate  float64
	Calls *prometheus.CounterVec

	mu     sync.Mutex
	byPool map[string]*Cloud
}

// NewCallCounter returns the metric for Clouds.Calls.
func NewCallCounter() *prometheus.CounterVec {
	return prometheus.NewCounterVec(prometheus.CounterOpts{Name: "narthex_cloud_calls_total", Help: "Calls to a pool's provider."},
		[]string{"pool", "call", "result"})
}

// Cloud is one pool's provider.
type Cloud struct {
	provider provider.Provider
	clouds   *Clouds
	pool     *v1alpha1.VMPool
	made     time.Time
	pace     *rate.Limiter
}

// For reads the pool's credentials again now and then, so that they can be rotated.
func (c *Clouds) For(ctx context.Context, pool *v1alpha1.VMPool) (*Cloud, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	known := c.byPool[pool.Name]
	if known != nil && known.pool.UID == pool.UID && known.pool.Generation >= pool.Generation &&
		time.Since(known.made) < credentialsLifetime {
		return known, nil
	}
	settings := provider.Settings{Cluster: c.Cluster, Pool: pool.DeepCopy()}
	if ref := credentialsOf(pool.Spec.Provider); ref != nil {
		secret := &corev1.Secret{Data: map[string][]byte{}}
		if err := c.Secrets.Get(ctx, client.ObjectKey{Namespace: c.SecretNamespace, Name: ref.Name}, secret); err != nil {
			return nil, fmt.Errorf("reading the credentials in %s: %w", c.SecretNamespace, err)
		}
		// Without credentials a provider would fall back on another identity.
		settings.Credentials = secret.Data
		if len(secret.Data) == 0 {
			return nil, fmt.Errorf("the Secret %s/%s is empty", c.SecretNamespace, ref.Name)
		}
	}
	made, err := c.Connect(ctx, settings)
	if err != nil {
		return nil, err
	}
	cloud := &Cloud{
		provider: made, clouds: c, pool: settings.Pool, made: time.Now(), pace: rate.NewLimiter(rate.Limit(c.Rate), int(c.Rate)+1),
	}
	if known != nil {
		cloud.pace = known.pace
	}
	if c.byPool == nil {
		c.byPool = map[string]*Cloud{}
	}
	c.byPool[pool.Name] = cloud
	return cloud, nil
}

func credentialsOf(p v1alpha1.VMProvider) *v1alpha1.SecretRef {
	switch {
	case p.AWS != nil:
		return p.AWS.CredentialsSecretRef
	case p.Libvirt != nil:
		return p.Libvirt.CredentialsSecretRef
	default:
		return nil
	}
}

// call halves the pool's pace when the cloud throttles, and wins it back bit by bit.
func (c *Cloud) call(ctx context.Context, name string, do func(context.Context) error) error {
	if err := c.pace.Wait(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.clouds.Timeout)
	defer cancel()
	err, full, result := do(ctx), rate.Limit(c.clouds.Rate), "ok"
	switch {
	case errors.Is(err, provider.ErrThrottled):
		result = "throttled"
		c.pace.SetLimit(max(c.pace.Limit()/2, full/16))
	case err != nil && !errors.Is(err, provider.ErrNotFound):
		result = "error"
	default:
		c.pace.SetLimit(min(c.pace.Limit()+full/16, full))
	}
	c.clouds.Calls.WithLabelValues(c.pool.Name, name, result).Inc()
	return err
}

// Check is provider.Provider's.
func (c *Cloud) Check(ctx context.Context) error { return c.call(ctx, "check", c.provider.Check) }

var errOtherIdentity = errors.New("the pool's new credentials do not find the VM, and may be of another account; " +
	"restore the old ones, or if the VM is surely gone, delete its PodVM and remove the finalizer")

// get also returns the identity that it looked with. It says ErrNotFound only to the identity that last saw the VM.
func (c *Cloud) get(ctx context.Context, record *v1alpha1.PodVM) (vm provider.VM, identity string, err error) {
	err = c.call(ctx, "get", func(ctx context.Context) (err error) {
		if identity, err = c.provider.Identity(ctx); err != nil {
			return err
		}
		vm, err = c.provider.Get(ctx, string(record.UID))
		if last := record.Status.CloudIdentity; errors.Is(err, provider.ErrNotFound) && last != "" && last != identity {
			return errOtherIdentity
		}
		return err
	})
	return vm, identity, err
}

func (c *Cloud) delete(ctx context.Context, key string) error {
	return c.call(ctx, "delete", func(ctx context.Context) error { return c.provider.Delete(ctx, key) })
}
