package integration

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/narthex-dev/narthex/test/harness"
)

func TestAReleasesArchiveIsAKubectlPlugin(t *testing.T) {
	dir := t.TempDir()
	release := exec.CommandContext(t.Context(), "go", "run", "./hack/release", "-trimpath=false", "-version=v1.2.3",
		"-url=https://example.com/v1.2.3/", "-o", dir, "-platforms", runtime.GOOS+"/"+runtime.GOARCH)
	release.Dir = harness.Root()
	if harness.Try(t, release).Status != 0 {
		t.Fatal("it failed")
	}
	read := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(dir, name))
		harness.Must(t, err)
		return data
	}
	archive := fmt.Sprintf("narthex_v1.2.3_%s_%s.tar.gz", runtime.GOOS, runtime.GOARCH)
	sum := fmt.Sprintf("%x", sha256.Sum256(read(archive)))
	harness.Contains(t, fmt.Sprint(harness.Parse(t, "%s", read("narthex.yaml")).Object), "sha256:"+sum,
		"uri:https://example.com/v1.2.3/"+archive, "bin:narthex")
	harness.Contains(t, string(read("checksums.txt")), sum+"  "+archive)
	harness.Run(t, "tar", "-C", dir, "-xf", filepath.Join(dir, archive))
	// Krew installs it as such a link.
	plugin := filepath.Join(dir, "kubectl-narthex")
	harness.Must(t, os.Symlink("narthex", plugin))
	harness.Contains(t, harness.Run(t, plugin, "version")+harness.Run(t, plugin, "check", "--help"), "narthex v1.2.3 ",
		"kubectl narthex check")
}
