package lockout_test

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/narthex-dev/narthex/internal/lockout"
	"github.com/narthex-dev/narthex/internal/manifest"
)

// TestCorpus reads third parties' manifests, which the project does not ship. The
// folder's verdicts.tsv has a header, then lines of "name+name<TAB>verdict".
func TestCorpus(t *testing.T) {
	dir := cmp.Or(os.Getenv("NARTHEX_CORPUS"), filepath.Join("..", "..", "..", "shared", "corpus"))
	table, err := os.ReadFile(filepath.Join(dir, "verdicts.tsv"))
	if err != nil {
		t.Skipf("no corpus: %v", err)
	}
	for _, row := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		names, want, _ := strings.Cut(row, "\t")
		t.Run(names, func(t *testing.T) {
			var files []string
			for name := range strings.SplitSeq(names, "+") {
				files = append(files, filepath.Join(dir, name+".yaml"))
			}
			objects, err := manifest.ReadObjects(files, nil)
			if err != nil {
				t.Fatal(err)
			}
			if got := check(t, objects, lockout.Options{}); string(got.Verdict) != want {
				t.Errorf("got %s, want %s:\n%s", got.Verdict, want, summary(got))
			}
		})
	}
}
