package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout/amend"
	"github.com/narthex-dev/narthex/internal/lockout/cure"
	"github.com/narthex-dev/narthex/internal/lockout/live"
	"github.com/narthex-dev/narthex/internal/lockout/model"
	"github.com/narthex-dev/narthex/internal/manifest"
)

func (o *sealOptions) runApply(cmd *cobra.Command, c client.Client, plan *cure.Plan) error {
	changes, out := plan.Filter(model.Subject.FromCluster), cmd.ErrOrStderr()
	if len(changes.Subjects()) == 0 {
		return nil
	}
	clusterID, err := live.ClusterID(cmd.Context(), c)
	if err != nil {
		return err
	}
	if err := showDiff(cmd, c, changes); err != nil {
		return err
	}
	if len(plan.Temporary) > 0 {
		fmt.Fprintln(out, "\nUntil the new pods exist, the webhooks for workloads are also skipped for exactly these template changes and their revisions.")
	}
	if err := o.confirm(cmd); err != nil {
		return err
	}
	// The temporary conditions are recorded too, in case this process is killed before it removes them.
	changes.Conditions = slices.Concat(changes.Conditions, plan.Temporary)
	file := cmp.Or(o.record, time.Now().UTC().Format("narthex-seal-20060102T150405.000Z.yaml"))
	if err := (amend.Record{Cluster: string(clusterID), Changes: changes}).Write(file); err != nil {
		return fmt.Errorf("nothing was changed, since the record could not be written (see --record): %w", err)
	}
	fmt.Fprintf(out, "To undo these changes, run: narthex seal --undo %s\n", file)
	return live.Applier{Client: c, Clock: clock.RealClock{}, Out: out, Timeout: o.wait}.Apply(cmd.Context(), plan)
}

func (o *sealOptions) runUndo(cmd *cobra.Command) error {
	objects, err := manifest.ReadObjects([]string{o.undo}, cmd.InOrStdin())
	if err != nil {
		return badInput(err)
	}
	record, err := amend.ReadRecord(objects)
	if err != nil {
		return badInput(err)
	}
	c, err := o.cluster.client()
	if err != nil {
		return badInput(err)
	}
	clusterID, err := live.ClusterID(cmd.Context(), c)
	if err != nil {
		return badInput(err)
	}
	if string(clusterID) != record.Cluster {
		return badInput(fmt.Errorf("%s is the record of another cluster", o.undo))
	}
	reversed := record.Changes.Reversed()
	if err := showDiff(cmd, c, reversed); err != nil {
		return err
	}
	if err := o.confirm(cmd); err != nil {
		return err
	}
	return live.Applier{Client: c}.Undo(cmd.Context(), reversed)
}

func showDiff(cmd *cobra.Command, c client.Client, changes model.Changes) error {
	for _, subject := range changes.Subjects() {
		docs, err := live.Fetch(cmd.Context(), c, []model.Subject{subject})
		if err != nil {
			return err
		}
		diff, err := diffOf(docs[0], subject, changes.For(subject))
		if err != nil {
			return fmt.Errorf("changing %s: %w", subject, err)
		}
		fmt.Fprint(cmd.ErrOrStderr(), "\n", diff)
	}
	return nil
}

// diffOf makes the changes in doc, and returns them as a unified diff.
func diffOf(doc *manifest.Document, subject model.Subject, changes model.Changes) (string, error) {
	before, err := manifest.YAML([]*manifest.Document{doc})
	if err != nil {
		return "", err
	}
	if _, err := amend.Object(doc.Root(), changes); err != nil {
		return "", err
	}
	after, err := manifest.YAML([]*manifest.Document{doc})
	if err != nil {
		return "", err
	}
	return udiff.Unified(subject.String(), subject.String(), string(before), string(after)), nil
}

// confirm also takes its answer from a pipe, since the changes can be undone.
func (o *sealOptions) confirm(cmd *cobra.Command) error {
	if o.yes {
		return nil
	}
	yes, err := ask(cmd, "\nMake these changes?")
	if err != nil {
		return err
	}
	if !yes {
		return errors.New("nothing was changed; to skip the question, pass --yes")
	}
	return nil
}
