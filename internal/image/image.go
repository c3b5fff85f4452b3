// Package image builds a container image around one static program, without Docker.
package image

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// nonRoot is the user that the chart runs as.
const nonRoot = "65532:65532"

var architectures = map[elf.Machine]string{elf.EM_X86_64: "amd64", elf.EM_AARCH64: "arm64", elf.EM_S390: "s390x", elf.EM_RISCV: "riscv64"}

// Image describes an image that holds nothing but its entry point.
type Image struct {
	Tag string
	// Program is the path of a static Linux executable.
	Program string
	// Args are the default arguments.
	Args []string
}

// Write saves the image as an archive that ctr, crane, skopeo and docker load.
// The same program always gives the same bytes.
func (i Image) Write(archive string) error {
	tag, err := name.NewTag(i.Tag)
	if err != nil {
		return err
	}
	program, err := os.ReadFile(i.Program)
	if err != nil {
		return err
	}
	architecture, err := staticArchitecture(program)
	if err != nil {
		return fmt.Errorf("%s: %w", i.Program, err)
	}
	layer, err := layerOf(filepath.Base(i.Program), program)
	if err != nil {
		return err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: nonRoot, Entrypoint: []string{"/" + filepath.Base(i.Program)}, Cmd: i.Args},
	})
	if err != nil {
		return err
	}
	built, err := mutate.AppendLayers(base, layer)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(archive, tag, built)
}

func staticArchitecture(program []byte) (string, error) {
	file, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return "", errors.New("not a Linux executable; build it with GOOS=linux")
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return "", errors.New("needs a C library, which the image lacks; build it with CGO_ENABLED=0")
	}
	architecture, known := architectures[file.Machine]
	if !known {
		return "", fmt.Errorf("unsupported architecture %s", file.Machine)
	}
	return architecture, nil
}

func layerOf(file string, content []byte) (v1.Layer, error) {
	var layer bytes.Buffer
	writer := tar.NewWriter(&layer)
	if err := writer.WriteHeader(&tar.Header{Name: file, Mode: 0o555, Size: int64(len(content))}); err != nil {
		return nil, err
	}
	_, err := writer.Write(content)
	if err := errors.Join(err, writer.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer.Bytes())), nil },
		tarball.WithCompressedCaching)
}
