package lockout_test

import (
	"testing"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestCorpus(t *testing.T) {
	for _, row := range harness.Corpus(t) {
		t.Run(row.Name, func(t *testing.T) {
			objects, err := manifest.ReadObjects(row.Files, nil)
			harness.Must(t, err)
			if got := check(t, objects, lockout.Options{}); string(got.Verdict) != row.Verdict {
				t.Errorf("got %s, want %s:\n%s", got.Verdict, row.Verdict, summary(got))
			}
		})
	}
}
