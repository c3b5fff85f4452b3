// Package providertest is the contract of provider.Provider as a test suite.
package providertest

import (
	"context"
	"errors"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/peerpod/provider"
	"github.com/narthex-dev/narthex/test/harness"
)

// Subject is a provider under test.
type Subject struct {
	New      provider.Factory
	Settings provider.Settings
	Shape    v1alpha1.VMShape
	// MissingImage is well formed, and not in the cloud.
	MissingImage string
	// UserData returns the user data that a running VM got, without using the provider.
	UserData func(t *testing.T, vm provider.VM) string
	// Leftovers returns everything that the cloud holds for VMs, also without using the provider.
	Leftovers func(t *testing.T) []string
}

// ForCluster returns the provider as one cluster would make it.
func (s Subject) ForCluster(t *testing.T, cluster string) provider.Provider {
	t.Helper()
	s.Settings.Cluster = cluster
	p, err := s.New(t.Context(), s.Settings)
	harness.Must(t, err)
	return p
}

// Request returns a request with a new key, and with characters that the provider must escape.
func (s Subject) Request() provider.Request {
	key := string(uuid.NewUUID())
	return provider.Request{Key: key, Pod: `team/<pod>&"'`, Shape: s.Shape, UserData: []byte("#cloud-config\n# <é> & " + key + "\n")}
}

// Run runs the suite.
func (s Subject) Run(t *testing.T) {
	ours, otherCluster := s.ForCluster(t, string(uuid.NewUUID())), s.ForCluster(t, string(uuid.NewUUID()))
	harness.Must(t, ours.Check(t.Context()))

	t.Run("a VM that never existed", func(t *testing.T) {
		if _, err := ours.Get(t.Context(), s.Request().Key); !errors.Is(err, provider.ErrNotFound) {
			t.Errorf("got %v", err)
		}
		harness.Must(t, ours.Delete(t.Context(), s.Request().Key))
	})
	t.Run("create, list and delete", func(t *testing.T) {
		r := s.Request()
		first, err := ours.Create(t.Context(), r)
		harness.Must(t, err)
		if again, err := ours.Create(t.Context(), r); err != nil || again.ID != first.ID || again.State != provider.Active {
			t.Errorf("creating again gave %+v and %v, after %+v", again, err, first)
		}
		harness.Must(t, otherCluster.Delete(t.Context(), r.Key))
		s.WantBoot(t, ours, r)
		wantListed(t, ours, provider.ListedVM{Key: r.Key, ID: first.ID, Pod: r.Pod, Shape: r.Shape})
		wantListed(t, otherCluster)
		if _, err := otherCluster.Get(t.Context(), r.Key); !errors.Is(err, provider.ErrNotFound) {
			t.Errorf("another cluster got %v", err)
		}
		s.Remove(t, ours, r.Key)
		harness.Must(t, ours.Delete(t.Context(), r.Key))
	})
	t.Run("an image that is missing", func(t *testing.T) {
		r := s.Request()
		r.Shape.Image = s.MissingImage
		if _, err := ours.Create(t.Context(), r); !errors.Is(err, provider.ErrRejected) {
			t.Errorf("got %v", err)
		}
		s.wantNothing(t, ours)
	})
	t.Run("a cancelled call", func(t *testing.T) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		r := s.Request()
		_, createErr := ours.Create(cancelled, r)
		keys, listErr := ours.List(cancelled)
		if createErr == nil || errors.Is(createErr, provider.ErrRejected) || listErr == nil || keys != nil {
			t.Errorf("got %v, and %v with %v", createErr, listErr, keys)
		}
		s.Remove(t, ours, r.Key)
	})
}

// WantBoot waits until the VM has an address and its user data.
func (s Subject) WantBoot(t *testing.T, p provider.Provider, r provider.Request) {
	t.Helper()
	var vm provider.VM
	harness.Eventually(t, "an address", func() (err error) {
		vm, err = p.Get(t.Context(), r.Key)
		return errors.Join(err, harness.Expect(vm.State == provider.Active && vm.Address != "", vm))
	})
	if got := s.UserData(t, vm); got != string(r.UserData) {
		t.Errorf("the VM got the user data %q", got)
	}
}

// Remove deletes the only VM as the controller would, and checks that nothing is left.
func (s Subject) Remove(t *testing.T, p provider.Provider, key string) {
	t.Helper()
	harness.Eventually(t, "the VM to go", func() error {
		harness.Must(t, p.Delete(t.Context(), key))
		vm, err := p.Get(t.Context(), key)
		return harness.Expect(errors.Is(err, provider.ErrNotFound) || vm.State == provider.Gone, vm)
	})
	s.wantNothing(t, p)
}

func (s Subject) wantNothing(t *testing.T, p provider.Provider) {
	t.Helper()
	wantListed(t, p)
	if len(s.Leftovers(t)) > 0 {
		t.Errorf("the cloud still has %v", s.Leftovers(t))
	}
}

func wantListed(t *testing.T, p provider.Provider, want ...provider.ListedVM) {
	t.Helper()
	if got, err := p.List(t.Context()); err != nil || !slices.Equal(got, want) {
		t.Errorf("listed %v and %v, want %v", got, err, want)
	}
}
