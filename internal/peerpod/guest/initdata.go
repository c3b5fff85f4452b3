package guest

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
)

// InitdataAnnotation is on a pod in encoded form, and comes from the shim as plain TOML.
const InitdataAnnotation = "io.katacontainers.config.hypervisor.cc_init_data"

// maxInitdataSize is the size of a ttrpc frame, in which the shim passes it on.
const maxInitdataSize = 4 << 20

// Digest returns the SHA-256 of the initdata that a shim sent, or "" if it sent none.
func Digest(toml string) string {
	if toml == "" {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(toml)))
}

// Initdata checks the encoded form and returns it as it is, without line breaks, so that the
// VM measures exactly the bytes that the author wrote. A digest, if given, must be the TOML's.
func Initdata(encoded, digest string) (string, error) {
	encoded = strings.Join(strings.Fields(encoded), "")
	var toml []byte
	if encoded != "" {
		var err error
		if toml, err = decode(encoded); err != nil {
			return "", fmt.Errorf("the initdata must be TOML, gzipped and then in base64: %w", err)
		}
	}
	if digest != "" && digest != Digest(string(toml)) {
		return "", errors.New("the shim's initdata is not that of the pod's annotation " + InitdataAnnotation)
	}
	return encoded, nil
}

func decode(encoded string) ([]byte, error) {
	packed, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, err
	}
	reader, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	toml, err := io.ReadAll(io.LimitReader(reader, maxInitdataSize+1))
	if err != nil {
		return nil, err
	}
	if len(toml) > maxInitdataSize {
		return nil, fmt.Errorf("it has more than %d bytes", maxInitdataSize)
	}
	return toml, nil
}
