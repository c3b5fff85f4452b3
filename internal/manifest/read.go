// Package manifest reads users' YAML and JSON, edits it, and writes it back with
// everything else as it was.
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// MaxFileSize is the most that one file, or standard input, may hold.
const MaxFileSize = 64 << 20

const stdinName = "<stdin>"

// Position is a place in a user's file.
type Position struct {
	File string
	// Line counts from 1. It is 0 when the file as a whole is meant.
	Line int
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Errorf returns an Error at p.
func (p Position) Errorf(format string, args ...any) error {
	return &Error{Position: p, Message: fmt.Sprintf(format, args...)}
}

// Error is a mistake in a user's file.
type Error struct {
	Position
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %s", e.Position, e.Message) }

// Read reads each path in turn: a file, a folder of manifests, or "-" for stdin.
// It reports the first mistake in every file, until the input as a whole passes a limit.
func Read(paths []string, stdin io.Reader) ([]*Document, error) {
	var docs []*Document
	var errs []error
	b := newBudget()
	for _, path := range paths {
		files, err := expand(path)
		errs = append(errs, err)
		for _, file := range files {
			found, err := readFile(file, stdin, b)
			docs = append(docs, found...)
			errs = append(errs, err)
			if b.exceeded {
				return nil, errors.Join(errs...)
			}
		}
	}
	return docs, errors.Join(errs...)
}

// ReadObjects is Read and Objects, for a caller that writes nothing back.
func ReadObjects(paths []string, stdin io.Reader) ([]*Object, error) {
	docs, err := Read(paths, stdin)
	if err != nil {
		return nil, err
	}
	return Objects(docs)
}

func expand(path string) ([]string, error) {
	if !isFolder(path) {
		return []string{path}, nil
	}
	var files []string
	// The separator makes the walk enter a folder that is reached by a link.
	root := filepath.Clean(path) + string(filepath.Separator)
	err := filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		hidden := name != root && strings.HasPrefix(filepath.Base(name), ".")
		switch {
		case err != nil:
			return fileError(name, err)
		case hidden && entry.IsDir():
			return filepath.SkipDir
		case !hidden && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			files = append(files, name)
		}
		return nil
	})
	if err == nil && len(files) == 0 {
		err = Position{File: path}.Errorf("the folder has no .yaml, .yml or .json file")
	}
	return files, err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return path != "-" && err == nil && info.IsDir()
}

func readFile(path string, stdin io.Reader, b *budget) ([]*Document, error) {
	name, source := stdinName, stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, fileError(path, err)
		}
		defer file.Close()
		name, source = path, file
	}
	data, err := io.ReadAll(io.LimitReader(source, MaxFileSize+1))
	if err != nil {
		return nil, fileError(name, err)
	}
	if len(data) > MaxFileSize {
		at := Position{name, lineAt(data, MaxFileSize)}
		return nil, at.Errorf("the input passes the limit of %d MiB here; split it into several files", MaxFileSize>>20)
	}
	return parse(name, data, b)
}

func fileError(name string, err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err // the position already names the file
	}
	return Position{File: name}.Errorf("%v", err)
}

func lineAt(data []byte, offset int) int {
	return 1 + bytes.Count(data[:min(offset, len(data))], []byte("\n"))
}
