package shard_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/narthex-dev/narthex/internal/tenant/shard"
	"github.com/narthex-dev/narthex/test/seeded"
)

type owners = map[string]string

func TestAssign(t *testing.T) {
	for name, c := range map[string]struct {
		owners, want owners
		replicas     []string
	}{
		"no replica": {owners: owners{"a": "x"}},
		"no tenant":  {replicas: []string{"x"}},
		"new tenants are spread": {
			owners: owners{"a": "", "b": "", "c": ""}, replicas: []string{"y", "x"}, want: owners{"a": "x", "b": "x", "c": "y"},
		},
		"a new tenant moves no other": {
			owners: owners{"a": "", "b": "x", "c": "y", "d": "x"}, replicas: []string{"x", "y"},
			want: owners{"a": "y", "b": "x", "c": "y", "d": "x"},
		},
		"a replica that joins gets the surplus": {
			owners: owners{"a": "y", "b": "y", "c": "y"}, replicas: []string{"x", "y"}, want: owners{"a": "y", "b": "y", "c": "x"},
		},
		"only the tenants of a replica that left move": {
			owners: owners{"a": "z", "b": "y", "c": "z", "d": "x"}, replicas: []string{"x", "y"},
			want: owners{"a": "x", "b": "y", "c": "y", "d": "x"},
		},
		"more replicas than tenants": {owners: owners{"a": "z"}, replicas: []string{"x", "y", "z"}, want: owners{"a": "z"}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := shard.Assign(c.owners, c.replicas); !maps.Equal(got, c.want) {
				t.Errorf("got %v, want %v", got, c.want)
			}
		})
	}
}

func drawCluster(t *rapid.T) (current owners, replicas []string) {
	names := []string{"r1", "r2", "r3", "r4", "r5", "r6", "r7"}
	replicas = rapid.SliceOfNDistinct(rapid.SampledFrom(names), 1, len(names), rapid.ID).Draw(t, "replicas")
	current = owners{}
	for i := range rapid.IntRange(0, 120).Draw(t, "tenants") {
		current[fmt.Sprint("tenant-", i)] = rapid.SampledFrom(append(names, "")).Draw(t, "owner")
	}
	return current, replicas
}

func load(o owners) map[string]int {
	counts := map[string]int{}
	for _, replica := range o {
		counts[replica]++
	}
	return counts
}

func TestAssignIsEvenAndMovesAsFewAsPossible(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		current, replicas := drawCluster(t)
		assigned, kept := shard.Assign(current, replicas), map[string]int{}
		for tenant, owner := range current {
			if !slices.Contains(replicas, assigned[tenant]) {
				t.Fatalf("%s is assigned to %q", tenant, assigned[tenant])
			}
			if assigned[tenant] == owner {
				kept[owner]++
			}
		}
		share := (len(current) + len(replicas) - 1) / len(replicas)
		for _, replica := range replicas {
			if had, has := load(current)[replica], load(assigned)[replica]; has > share || kept[replica] != min(had, share) {
				t.Fatalf("with a share of %d, %s had %d, keeps %d and gets %d", share, replica, had, kept[replica], has)
			}
		}
	})
}

func TestAssignStaysTheSameWhileItIsCarriedOut(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		current, replicas := drawCluster(t)
		assigned := shard.Assign(current, replicas)
		for _, tenant := range slices.Sorted(maps.Keys(current)) {
			if current[tenant] != assigned[tenant] {
				current[tenant] = rapid.SampledFrom([]string{current[tenant], "", assigned[tenant]}).Draw(t, "progress")
			}
		}
		if again := shard.Assign(current, rapid.Permutation(replicas).Draw(t, "order")); !maps.Equal(again, assigned) {
			t.Fatalf("first %v, then %v", assigned, again)
		}
	})
}
