package harness

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// FirstRelease is the oldest commit that an install can be upgraded from.
const FirstRelease = "e5d22ee"

// Release returns the folder in the user's cache that has a commit's source, and its program as "narthex".
func Release(commit string) (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "narthex", "release-"+commit), err
}

// BuildRelease fills that folder from the checkout's history, unless an earlier run has.
func BuildRelease(ctx context.Context, commit string) error {
	dir, err := Release(commit)
	if err != nil {
		return err
	}
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return err
	}
	// The folder gets its name only when it is complete.
	partial, err := os.MkdirTemp(filepath.Dir(dir), "partial-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(partial)
	archive := filepath.Join(partial, "source.tar")
	for _, args := range [][]string{
		// The end-to-end tests run as root, in a checkout that another user may own.
		{"git", "-c", "safe.directory=" + Root(), "-C", Root(), "archive", "--output", archive, commit},
		{"tar", "-xf", archive, "-C", partial},
	} {
		if output, err := exec.CommandContext(ctx, args[0], args[1:]...).CombinedOutput(); err != nil {
			return fmt.Errorf("extracting commit %s, which a shallow clone lacks: %w\n%s", commit, err, output)
		}
	}
	if err := Build(ctx, filepath.Join(partial, "cmd", "narthex"), filepath.Join(partial, "narthex")); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}
