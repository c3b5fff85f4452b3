package translate

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAKeptClaimGoesOnlyToAClaimOfItsKind(t *testing.T) {
	tenant := tenantWith(t, `{allow: {storageClasses: [fast, slow]}}`)
	kept := parse[corev1.PersistentVolumeClaim](t, `{metadata: {labels: {narthex.dev/disposition: keep}, annotations: {tenant.narthex.dev/uid: old}},
  spec: {storageClassName: fast, volumeMode: Filesystem, accessModes: [ReadWriteOnce, ReadOnlyMany]}}`)
	for spec, fits := range map[string]bool{
		`{storageClassName: fast, volumeMode: Filesystem, accessModes: [ReadWriteOnce]}`: true,
		`{volumeMode: Filesystem, accessModes: [ReadOnlyMany]}`:                          true,
		`{storageClassName: slow, volumeMode: Filesystem, accessModes: [ReadWriteOnce]}`: false,
		`{storageClassName: fast, volumeMode: Block, accessModes: [ReadWriteOnce]}`:      false,
		`{storageClassName: fast, volumeMode: Filesystem, accessModes: [ReadWriteMany]}`: false,
	} {
		rebound, err := tenant.RebindClaim(parse[corev1.PersistentVolumeClaim](t, `{metadata: {uid: new}, spec: `+spec+`}`), kept)
		if (err == nil) != fits || fits && (SourceUID(rebound) != "new" || len(rebound.Labels) > 0) {
			t.Errorf("%s gave %v, %v", spec, rebound, err)
		}
	}
}
