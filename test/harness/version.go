package harness

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/narthex-dev/narthex/internal/lab"
)

// AtLeast reports whether the cluster runs the given version of Kubernetes, such as "1.33", or a later one.
func AtLeast(cluster *lab.Cluster, minimum string) bool {
	return cluster.Version.AtLeast(version.MustParseGeneric(minimum))
}

// SkipBefore skips a test of a feature that Kubernetes lacks before the given version.
func SkipBefore(tb testing.TB, cluster *lab.Cluster, minimum, feature string) {
	tb.Helper()
	if !AtLeast(cluster, minimum) {
		tb.Skipf("%s needs Kubernetes %s, and the cluster runs %s", feature, minimum, cluster.Version)
	}
}
