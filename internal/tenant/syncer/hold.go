package syncer

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/api/v1alpha1"
	"github.com/narthex-dev/narthex/internal/tenant/translate"
)

const (
	maxListedDifferences = 500
	// probeTimeout bounds a look at the tenant's store.
	probeTimeout = 10 * time.Second
)

// ErrReading is returned until the caches are filled.
var ErrReading = errors.New("the tenant's objects have not all been read yet")

// difference is an object that the two sides disagree on. host is nil for one that only the tenant has.
type difference struct {
	key
	state v1alpha1.DifferenceState
	host  client.Object
}

func (d difference) holdsData() bool { return d.host != nil && slices.Contains(dataKinds, d.kind) }

// Probe starts the sync if that would lose nothing, and otherwise returns why not. Afterwards it
// checks that the store is still the same. It must be called regularly, from one goroutine.
func (s *Session) Probe(ctx context.Context) (*v1alpha1.TenantHold, error) {
	if err := s.halted(); err != nil {
		return nil, err
	}
	look, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if s.syncing.reached() {
		if len(s.onlyOnHost(dataKinds...)) > 0 {
			return nil, ErrStale
		}
		return nil, s.advanceCheckpoint(look)
	}
	store, err := s.readStore(look)
	switch opened := s.store.opened; {
	case err != nil:
		return nil, err
	case !s.reachable.reached():
		s.store.opened = store
		s.store.latest.Store(&store.Checkpoint)
		close(s.reachable)
		return nil, ErrReading
	case store.Cluster != opened.Cluster || !store.Checkpoint.Equal(opened.Checkpoint):
		return nil, ErrStale
	case !s.read.reached():
		return nil, ErrReading
	}
	return s.startUnlessHeld(ctx)
}

func (s *Session) startUnlessHeld(ctx context.Context) (*v1alpha1.TenantHold, error) {
	hold, differences := s.compare()
	// The decision is remembered, since applying part of it changes the hold's ID.
	s.decision = cmp.Or(s.decision, decisionOn(hold, s.tenant.Annotations[v1alpha1.ResumeAnnotation]))
	switch {
	case hold != nil && s.decision == "":
		s.wasHeld = true
		return hold, nil
	case s.wasHeld:
		return nil, ErrStale // a second restore during the hold may have left the watches ahead of the store
	}
	for _, d := range differences {
		if d.holdsData() {
			if err := s.setDisposition(ctx, d.host, s.decision); err != nil {
				return nil, fmt.Errorf("marking %s on the host: %w", d.key, err)
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	s.store.hostChanged.Store(true)
	if err := s.advanceCheckpoint(ctx); err != nil {
		return nil, err
	}
	close(s.syncing)
	return nil, nil
}

// decisionOn returns nothing unless the annotation is about this very hold, which may be nil.
func decisionOn(hold *v1alpha1.TenantHold, annotation string) v1alpha1.Disposition {
	for _, disposition := range []v1alpha1.Disposition{v1alpha1.DispositionKeep, v1alpha1.DispositionDelete} {
		if hold != nil && annotation == hold.Decision(disposition) {
			return disposition
		}
	}
	return ""
}

// compare returns no hold if syncing would delete only what the tenant deleted.
func (s *Session) compare() (*v1alpha1.TenantHold, []difference) {
	known, opened := s.Store(), s.store.opened
	anotherCluster := known.Cluster != "" && known.Cluster != opened.Cluster
	cause, differences := "", slices.Concat(s.onlyOnHost(translate.Claim, namespaceKind, podKind, serviceKind), s.onlyInTenant())
	switch {
	case anotherCluster:
		cause = "the API server is not the one that was synced: its store was wiped, or the kubeconfig is another cluster's"
	case opened.Checkpoint.Before(known.Checkpoint):
		cause = "the tenant's store is older than what was synced: it seems to have been restored from a snapshot"
	case known.Cluster == "" && opened.Checkpoint.IsZero():
		cause = "the API server shows no sign of having been synced with this Tenant's host objects: the kubeconfig may be another cluster's"
	default:
		// The store has its whole history, so pods and Services that it lacks were deleted.
		cause, differences = "claims or namespaces are gone from the tenant, and their deletion was not seen", s.onlyOnHost(dataKinds...)
	}
	if len(differences) == 0 && !anotherCluster {
		return nil, nil
	}
	hold := &v1alpha1.TenantHold{Cause: cause, Count: int32(len(differences))}
	id := fmt.Append(nil, known.Checkpoint.UnixMicro(), opened.Cluster, opened.Checkpoint.UnixMicro())
	for _, d := range differences {
		if d.holdsData() {
			id = fmt.Append(id, d.host.GetUID())
		}
		if len(hold.Differences) < maxListedDifferences {
			hold.Differences = append(hold.Differences,
				v1alpha1.TenantDifference{Kind: string(d.kind), Namespace: d.namespace, Name: d.name, State: d.state})
		}
	}
	hold.ID = fmt.Sprintf("%.6x", sha256.Sum256(id))
	return hold, differences
}

// onlyOnHost lists the host's objects that the tenant lacks, except those that are already accounted for.
func (s *Session) onlyOnHost(kinds ...translate.Kind) (all []difference) {
	for _, kind := range kinds {
		var differences []difference
		for _, host := range s.hostObjects(kind) {
			k := keyOf(kind, host)
			source := s.source(k)
			switch {
			case isCopyOf(kind, host, source), host.GetDeletionTimestamp() != nil, s.sawDeletion(k, host):
			case slices.Contains(dataKinds, kind) && dispositionOf(host) != "":
			case source == nil:
				differences = append(differences, difference{k, v1alpha1.OnlyOnHost, host})
			default:
				differences = append(differences, difference{k, v1alpha1.Replaced, host})
			}
		}
		all = append(all, sortedByName(differences)...)
	}
	return all
}

// onlyInTenant lists the claims that the tenant believes bound, and the pods that it believes running, which the host lacks.
func (s *Session) onlyInTenant() []difference {
	var claims, pods []difference
	for _, claim := range listed[*corev1.PersistentVolumeClaim](s.watched[translate.Claim]) {
		k := key{translate.Claim, claim.Namespace, claim.Name}
		if claim.Spec.VolumeName == translate.VolumeName(claim.UID) && claim.DeletionTimestamp == nil && s.hostObject(k) == nil {
			claims = append(claims, difference{key: k, state: v1alpha1.OnlyInTenant})
		}
	}
	for _, pod := range listed[*podSummary](s.watched[podKind]) {
		if k := (key{podKind, pod.Namespace, pod.Name}); pod.running && s.hostObject(k) == nil {
			pods = append(pods, difference{key: k, state: v1alpha1.OnlyInTenant})
		}
	}
	return append(sortedByName(claims), sortedByName(pods)...)
}

func sortedByName(differences []difference) []difference {
	slices.SortFunc(differences, func(a, b difference) int {
		return cmp.Or(strings.Compare(a.namespace, b.namespace), strings.Compare(a.name, b.name))
	})
	return differences
}
