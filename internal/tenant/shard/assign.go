package shard

import (
	"maps"
	"slices"
)

// Assign returns the replica that each tenant should have. owners has the current replica of each tenant, or "".
//
// No replica gets more than an even share, rounded up, and a tenant moves only if its owner is over that share or is
// not in replicas. The result stays the same while it is carried out, so replicas that compute it at different
// moments agree.
func Assign(owners map[string]string, replicas []string) map[string]string {
	assigned := make(map[string]string, len(owners))
	if len(replicas) == 0 {
		return assigned
	}
	room := make(map[string]int, len(replicas))
	for _, replica := range replicas {
		room[replica] = (len(owners) + len(replicas) - 1) / len(replicas)
	}

	var moving []string
	for _, tenant := range slices.Sorted(maps.Keys(owners)) {
		if owner := owners[tenant]; room[owner] > 0 {
			assigned[tenant] = owner
			room[owner]--
		} else {
			moving = append(moving, tenant)
		}
	}
	for _, replica := range slices.Sorted(maps.Keys(room)) {
		count := min(room[replica], len(moving))
		for _, tenant := range moving[:count] {
			assigned[tenant] = replica
		}
		moving = moving[count:]
	}
	return assigned
}
