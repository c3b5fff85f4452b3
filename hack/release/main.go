// Release builds an archive of the command for each platform, with their checksums and a krew manifest.
package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"
)

const manifestStart = `apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: narthex
spec:
  version: %q
  shortDescription: Check for webhook lockouts, and try pod policies
  description: |
    Says whether a cluster would restart after losing its nodes, and cures
    webhook deadlocks. It also renders, audits and tests Narthex's pod policies.
  platforms:
`

const manifestPlatform = `  - selector: {matchLabels: {os: %s, arch: %s}}
    uri: %q
    sha256: "%x"
    bin: narthex
`

var trimPaths = flag.Bool("trimpath", true, "leave this machine's paths out of the binary, which takes a build cache of its own")

func main() {
	release := flag.String("version", "", "the version, such as v1.2.3")
	url := flag.String("url", "", "the address of the folder in which you will publish the archives")
	platforms := flag.String("platforms", "linux/amd64 linux/arm64 darwin/amd64 darwin/arm64", "what to build for")
	dir := flag.String("o", "dist", "the folder to write")
	flag.Parse()
	if err := run(*release, *url, *dir, strings.Fields(*platforms)); err != nil {
		fmt.Fprintln(os.Stderr, "release:", err)
		os.Exit(1)
	}
}

func run(release, url, dir string, platforms []string) error {
	if _, err := version.ParseSemantic(release); err != nil || !strings.HasPrefix(release, "v") || url == "" {
		return errors.New("give a version such as v1.2.3, and the archives' address")
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	manifest, sums := fmt.Appendf(nil, manifestStart, release), []byte{}
	for _, platform := range platforms {
		system, architecture, _ := strings.Cut(platform, "/")
		name := fmt.Sprintf("narthex_%s_%s_%s.tar.gz", release, system, architecture)
		archive, err := build(release, system, architecture)
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), archive, 0o644)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		sum := sha256.Sum256(archive)
		sums = fmt.Appendf(sums, "%x  %s\n", sum, name)
		manifest = fmt.Appendf(manifest, manifestPlatform, system, architecture, strings.TrimSuffix(url, "/")+"/"+name, sum)
	}
	return errors.Join(os.WriteFile(filepath.Join(dir, "checksums.txt"), sums, 0o644),
		os.WriteFile(filepath.Join(dir, "narthex.yaml"), manifest, 0o644))
}

// build leaves out times and paths, so that the same source gives the same bytes.
func build(release, system, architecture string) ([]byte, error) {
	scratch, err := os.MkdirTemp("", "narthex-release-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	program := filepath.Join(scratch, "narthex")
	cmd := exec.CommandContext(context.Background(), "go", "build", fmt.Sprint("-trimpath=", *trimPaths),
		"-ldflags=-s -w -X github.com/narthex-dev/narthex/internal/cli.release="+release, "-o", program, "./cmd/narthex")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+system, "GOARCH="+architecture)
	cmd.Stderr = os.Stderr
	if err := cmd.Run(); err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	packed := gzip.NewWriter(&archive)
	files := tar.NewWriter(packed)
	add := func(path string, mode int64) error {
		content, err := os.ReadFile(path)
		if err == nil {
			err = files.WriteHeader(&tar.Header{Name: filepath.Base(path), Mode: mode, Size: int64(len(content))})
		}
		if err == nil {
			_, err = files.Write(content)
		}
		return err
	}
	err = errors.Join(add(program, 0o755), add("LICENSE", 0o644), files.Close(), packed.Close())
	return archive.Bytes(), err
}
