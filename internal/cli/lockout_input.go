package cli

import (
	"errors"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout/live"
	"github.com/narthex-dev/narthex/internal/lockout/load"
	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
	"github.com/narthex-dev/narthex/internal/manifest"
)

const (
	exitUnknown = 3
	// filesMemoryLimit is a little above the live heap of the largest input. Without it, garbage could double the memory used.
	filesMemoryLimit = 2 << 30
)

// lockoutFlags say which cluster check, seal and drill look at.
type lockoutFlags struct {
	inputs, assumptions []string
	namespace           string
	live                bool
	cluster             clusterFlags
}

func (f *lockoutFlags) addForFiles(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVarP(&f.inputs, "filename", "f", nil, "a `file` or folder of manifests, or - for standard input; repeatable")
	flags.StringArrayVar(&f.assumptions, "assume", nil, "a `file` of assumptions about what the objects do not show; repeatable")
	flags.StringVarP(&f.namespace, "namespace", "n", metav1.NamespaceDefault, "the namespace of objects that name none")
}

func (f *lockoutFlags) add(cmd *cobra.Command) {
	f.addForFiles(cmd)
	cmd.Flags().BoolVar(&f.live, "live", false, "take the files as a change to the current cluster")
	f.cluster = addClusterFlags(cmd)
}

func (f *lockoutFlags) offline() bool { return len(f.inputs) > 0 && !f.live }

type lockoutInput struct {
	cluster     *model.Cluster
	assumptions []model.Assumption
	docs        []*manifest.Document
	objects     []*manifest.Object
	// client is nil offline.
	client client.Client
}

func (f *lockoutFlags) read(cmd *cobra.Command) (*lockoutInput, error) {
	if err := stdinOnce(f.inputs, f.assumptions); err != nil {
		return nil, err
	}
	in := &lockoutInput{}
	assumptions, err := manifest.ReadObjects(f.assumptions, cmd.InOrStdin())
	if err != nil {
		return nil, err
	}
	if in.assumptions, err = load.Assumptions(assumptions); err != nil {
		return nil, err
	}
	if f.offline() && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(filesMemoryLimit)
	}
	if in.docs, err = manifest.Read(f.inputs, cmd.InOrStdin()); err != nil {
		return nil, err
	}
	if in.objects, err = manifest.Objects(in.docs); err != nil {
		return nil, err
	}
	if len(f.inputs) > 0 && len(in.objects) == 0 {
		// A failed "helm template" in a pipe must not look like a healthy cluster.
		return nil, errors.New("the input has no objects")
	}
	if f.offline() {
		in.cluster, err = load.Files(in.objects, f.namespace)
		return in, err
	}
	if in.client, err = f.cluster.client(); err != nil {
		return nil, err
	}
	lister, err := f.cluster.lister(in.client.RESTMapper())
	if err != nil {
		return nil, err
	}
	in.cluster, err = live.Read(cmd.Context(), lister, in.objects, f.namespace)
	return in, err
}

func exitFor(verdict simulate.Verdict) error {
	switch verdict {
	case simulate.Recovers:
		return nil
	case simulate.Unknown:
		return exitError{status: exitUnknown}
	default:
		return exitError{status: exitFailed}
	}
}
