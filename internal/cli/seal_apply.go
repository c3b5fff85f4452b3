package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aymanbagabas/go-udiff"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/lockout/amend"
	"github.com/narthex-dev/narthex/internal/lockout/live"
	"github.com/narthex-dev/narthex/internal/manifest"
)

func (o *sealOptions) runApply(cmd *cobra.Command, c client.Client, cure *lockout.Prescription) error {
	changes, out := cure.Where(lockout.Subject.Stored), cmd.ErrOrStderr()
	if len(changes.Subjects()) == 0 {
		return nil
	}
	if err := showDiff(cmd, c, changes); err != nil {
		return err
	}
	if len(cure.Passes) > 0 {
		fmt.Fprintln(out, "\nUntil their pods exist, exactly these template changes and the revisions that record them also skip the webhooks for workloads.")
	}
	identity, err := live.Identity(cmd.Context(), c)
	if err := cmp.Or(err, o.confirm(cmd)); err != nil {
		return err
	}
	// The passes are on record in case this process is killed before it removes them.
	changes.Conditions = slices.Concat(changes.Conditions, cure.Passes)
	file := cmp.Or(o.record, time.Now().UTC().Format("narthex-seal-20060102T150405.000Z.yaml"))
	if err := (amend.Record{Cluster: string(identity), Changes: changes}).Write(file); err != nil {
		return fmt.Errorf("nothing was changed, since the record could not be written (see --record): %w", err)
	}
	fmt.Fprintf(out, "To take this back, run: narthex seal --undo %s\n", file)
	return live.Doctor{Client: c, Out: out, Patience: o.wait}.Apply(cmd.Context(), cure)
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
	if identity, err := live.Identity(cmd.Context(), c); err != nil || string(identity) != record.Cluster {
		return badInput(cmp.Or(err, fmt.Errorf("%s is the record of another cluster", o.undo)))
	}
	reversed := record.Changes.Reversed()
	if err := showDiff(cmd, c, reversed); err != nil {
		return err
	}
	if err := o.confirm(cmd); err != nil {
		return err
	}
	return live.Doctor{Client: c}.Undo(cmd.Context(), reversed)
}

func showDiff(cmd *cobra.Command, c client.Client, changes lockout.Changes) error {
	for _, subject := range changes.Subjects() {
		docs, err := live.Fetch(cmd.Context(), c, []lockout.Subject{subject})
		if err != nil {
			return err
		}
		before, beforeErr := manifest.YAML(docs)
		_, editErr := amend.Object(docs[0].Root(), changes.Where(func(s lockout.Subject) bool { return s == subject }))
		after, afterErr := manifest.YAML(docs)
		if err := errors.Join(beforeErr, editErr, afterErr); err != nil {
			return fmt.Errorf("changing %s: %w", subject, err)
		}
		fmt.Fprint(cmd.ErrOrStderr(), "\n", udiff.Unified(subject.String(), subject.String(), string(before), string(after)))
	}
	return nil
}

func (o *sealOptions) confirm(cmd *cobra.Command) error {
	if o.yes {
		return nil
	}
	fmt.Fprint(cmd.ErrOrStderr(), "\nMake these changes? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no answer is a no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-cmd.Context().Done():
		return cmd.Context().Err()
	case text := <-answer:
		if text != "y" && text != "yes" {
			return errors.New("nothing was changed; to skip the question, pass --yes")
		}
		return nil
	}
}
