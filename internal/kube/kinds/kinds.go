// Package kinds lists the types that Narthex's clients know.
package kinds

import (
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

// Scheme returns Kubernetes' own types and Narthex's.
func Scheme() *runtime.Scheme {
	all := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(all))
	utilruntime.Must(v1alpha1.AddToScheme(all))
	return all
}
