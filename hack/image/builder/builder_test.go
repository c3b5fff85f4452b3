package builder

import (
	"archive/tar"
	"crypto/x509"
	"io"
	"slices"
	"testing"

	certutil "k8s.io/client-go/util/cert"

	"github.com/narthex-dev/narthex/test/harness"
)

func TestTheImageTrustsTheCAOfEC2(t *testing.T) {
	layer, err := layerOf("narthex", []byte("program"))
	harness.Must(t, err)
	archive, err := layer.Uncompressed()
	harness.Must(t, err)
	defer archive.Close()
	files := tar.NewReader(archive)
	for name := ""; name != "etc/ssl/certs/ca-certificates.crt"; {
		header, err := files.Next()
		harness.Must(t, err)
		name = header.Name
		if header.Mode&0o004 == 0 {
			t.Errorf("only root may read %s", name)
		}
	}
	text, err := io.ReadAll(files)
	harness.Must(t, err)
	roots, err := certutil.ParseCertsPEM(text)
	harness.Must(t, err)
	if !slices.ContainsFunc(roots, func(c *x509.Certificate) bool { return c.Subject.CommonName == "Amazon Root CA 1" }) {
		t.Errorf("it is not among the %d roots", len(roots))
	}
}
