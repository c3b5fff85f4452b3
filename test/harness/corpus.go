package harness

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// CorpusRow is a set of third parties' manifests, with the verdict that it should get.
type CorpusRow struct {
	Name, Verdict string
	Files         []string
}

// Corpus reads the folder in NARTHEX_CORPUS, and skips the test without one: the project
// does not ship it. Its verdicts.tsv has a header, then lines of "name+name<TAB>verdict".
func Corpus(tb testing.TB) (rows []CorpusRow) {
	tb.Helper()
	dir := cmp.Or(os.Getenv("NARTHEX_CORPUS"), Root("..", "shared", "corpus"))
	table, err := os.ReadFile(filepath.Join(dir, "verdicts.tsv"))
	if err != nil {
		tb.Skipf("no corpus: %v", err)
	}
	for _, line := range strings.Split(strings.TrimSpace(string(table)), "\n")[1:] {
		var row CorpusRow
		row.Name, row.Verdict, _ = strings.Cut(line, "\t")
		for name := range strings.SplitSeq(row.Name, "+") {
			row.Files = append(row.Files, filepath.Join(dir, name+".yaml"))
		}
		rows = append(rows, row)
	}
	return rows
}

// Flags returns the row's files as -f flags.
func (r CorpusRow) Flags() (flags []string) {
	for _, file := range r.Files {
		flags = append(flags, "-f", file)
	}
	return flags
}
