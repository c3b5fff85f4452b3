package simulate_test

import (
	"testing"

	"github.com/narthex-dev/narthex/internal/lockout/load"
	. "github.com/narthex-dev/narthex/internal/lockout/lockouttest" //nolint:revive // the fixtures read as a language
	"github.com/narthex-dev/narthex/internal/lockout/simulate"
	"github.com/narthex-dev/narthex/internal/manifest"
	"github.com/narthex-dev/narthex/test/harness"
)

func TestCorpus(t *testing.T) {
	for _, row := range harness.Corpus(t) {
		t.Run(row.Name, func(t *testing.T) {
			objects, err := manifest.ReadObjects(row.Files, nil)
			harness.Must(t, err)
			cluster, err := load.Files(objects, "default")
			harness.Must(t, err)
			if got := CheckWith(t, cluster, simulate.Options{}); string(got.Verdict) != row.Verdict {
				t.Errorf("got %s, want %s:\n%s", got.Verdict, row.Verdict, Summary(got))
			}
		})
	}
}
