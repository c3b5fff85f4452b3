package shard_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/utils/clock"

	"github.com/narthex-dev/narthex/internal/tenant/shard"
)

// threeReplicas runs a scenario once 90 tenants have settled on three replicas.
func threeReplicas(t *testing.T, scenario func(*simulation)) {
	simulate(t, 90, func(s *simulation) {
		for _, pod := range []string{"pod-a", "pod-b", "pod-c"} {
			s.start(pod)
			s.after(700 * time.Millisecond)
		}
		s.expectAfter(10*time.Second, 30, 30, 30)
		s.moves = 0
		scenario(s)
	})
}

func (s *simulation) expectMoves(want int) {
	s.Helper()
	if s.moves != want {
		s.Errorf("%d tenants moved, want %d", s.moves, want)
	}
}

func (s *simulation) expectLeases(want int) {
	s.Helper()
	if len(s.leases) != want {
		s.Errorf("there are %d Leases, want %d", len(s.leases), want)
	}
}

func TestAtRestEachReplicaWritesOneLeaseEveryTwoSeconds(t *testing.T) {
	threeReplicas(t, func(s *simulation) {
		before := s.writes
		s.expectAfter(time.Minute, 30, 30, 30)
		s.expectMoves(0)
		if got := s.writes - before; got != 3*30 {
			s.Errorf("%d writes in a minute", got)
		}
	})
}

func TestAKilledReplicasTenantsMoveWhenItsLeaseExpires(t *testing.T) {
	threeReplicas(t, func(s *simulation) {
		s.replicas[0].kill()
		s.expectAfter(12*time.Second, 30, 30)
		s.expectAfter(8*time.Second, 45, 45)
		s.expectMoves(30)
		s.after(2 * time.Second)
		s.expectLeases(2)
	})
}

func TestAStoppedReplicasTenantsMoveAtOnce(t *testing.T) {
	threeReplicas(t, func(s *simulation) {
		s.replicas[0].stop()
		s.expectAfter(shard.RebalanceInterval, 45, 45)
	})
}

func TestARestartedContainerDoesNotWaitForItsPredecessor(t *testing.T) {
	threeReplicas(t, func(s *simulation) {
		s.replicas[0].kill()
		s.start("pod-a")
		s.expectAfter(0, 30, 30, 30)
		s.expectMoves(30)
	})
}

func TestAReplicaThatIsCutOffStopsBeforeOthersTakeOver(t *testing.T) {
	threeReplicas(t, func(s *simulation) {
		s.replicas[0].cutOff.Store(true)
		s.expectAfter(20*time.Second, 45, 45)
		s.replicas[0].cutOff.Store(false)
		s.expectAfter(10*time.Second, 30, 30, 30)
		s.expectLeases(3)
	})
}

func TestAnOutageOfTheAPIServerMovesNoTenant(t *testing.T) {
	for outage, during := range map[time.Duration][]int{5 * time.Second: {30, 30, 30}, 14 * time.Second: nil, 5 * time.Minute: nil} {
		threeReplicas(t, func(s *simulation) {
			for _, r := range s.replicas {
				r.cutOff.Store(true)
			}
			s.expectAfter(outage, during...)
			for _, r := range s.replicas {
				r.cutOff.Store(false)
			}
			s.expectAfter(3*time.Second, 30, 30, 30)
			s.expectAfter(time.Minute, 30, 30, 30)
			s.expectMoves(0)
		})
	}
}

func TestADeletedLease(t *testing.T) {
	t.Run("whose holder notices", func(t *testing.T) {
		threeReplicas(t, func(s *simulation) {
			s.deleteLeaseOf(s.replicas[0])
			s.expectAfter(12*time.Second, 30, 30, 30)
		})
	})
	t.Run("whose holder is cut off", func(t *testing.T) {
		threeReplicas(t, func(s *simulation) {
			s.replicas[0].cutOff.Store(true)
			s.deleteLeaseOf(s.replicas[0])
			s.start("pod-d") // it has never seen the Lease
			s.expectAfter(20*time.Second, 30, 30, 30)
			s.expectMoves(30)
		})
	})
}

func TestAReplicaWhoseTermFailsJoinsAgain(t *testing.T) {
	simulate(t, 0, func(s *simulation) {
		r := &replica{sim: s}
		member := shard.Member{Client: r, Replica: "failing", Clock: clock.RealClock{}, Log: slog.New(slog.DiscardHandler)}
		ctx, cancel := context.WithTimeout(s.Context(), 5*time.Second)
		defer cancel()
		names := map[string]bool{}
		member.Run(ctx, func(_ context.Context, own *shard.Shard) error {
			names[own.Name()] = true
			return errors.New("it failed")
		})
		if len(names) != 3 {
			s.Errorf("the terms had the Leases %v, want three different ones", names)
		}
		for name, lease := range s.leases {
			if lease.Spec.HolderIdentity != nil {
				s.Errorf("%s was not released", name)
			}
		}
	})
}

type countingTransport struct{ requests atomic.Int32 }

func (c *countingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	c.requests.Add(1)
	return nil, errUnreachable
}

func TestTheFenceStopsRequestsAtTheDeadline(t *testing.T) {
	threeReplicas(t, func(s *simulation) {
		var sent countingTransport
		fenced := s.replicas[0].shard.Load().Fence(&sent)
		s.replicas[0].cutOff.Store(true)
		for _, wait := range []time.Duration{7 * time.Second, 3 * time.Second} {
			s.expectAfter(wait, 30, 30, 30)                                                                // the sessions have not stopped yet
			_, _ = fenced.RoundTrip(httptest.NewRequestWithContext(s.Context(), http.MethodGet, "/", nil)) //nolint:bodyclose // there is none
			if got := sent.requests.Load(); got != 1 {
				s.Fatalf("%d requests were sent, want only the first", got)
			}
		}
	})
}

func TestNoMixOfFaultsGivesATenantTwoReplicas(t *testing.T) {
	for seed := range uint64(50) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, 12, func(s *simulation) {
				random := rand.New(rand.NewPCG(seed, 0))
				running := []*replica{s.start(""), s.start(""), s.start("")}
				for range 40 {
					i := random.IntN(len(running))
					switch r := running[i]; random.IntN(6) {
					case 0:
						r.kill()
						running[i] = s.start("")
					case 1:
						running[i] = s.start("")
						r.stop()
					case 2:
						s.deleteLeaseOf(r)
					case 3:
						r.deaf.Store(!r.deaf.Load())
					default:
						r.cutOff.Store(!r.cutOff.Load())
					}
					s.after(time.Duration(random.IntN(12000)) * time.Millisecond)
				}
				for _, r := range running {
					r.cutOff.Store(false)
					r.deaf.Store(false)
				}
				s.expectAfter(40*time.Second, 4, 4, 4)
				s.expectLeases(3)
			})
		})
	}
}
