package guest

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/narthex-dev/narthex/api/v1alpha1"
)

func TestTheDocumentHasOnlyWhatTheImageKnows(t *testing.T) {
	boot := Boot{
		Pod:          v1alpha1.PodRef{Namespace: "shop", Name: "web"},
		Server:       KeyPair{Certificate: "cert\n", Key: "key\n"},
		Auth:         "{}",
		Initdata:     "H4sI",
		ScratchSpace: true,
		Connection: v1alpha1.VMConnection{ClientCertificate: "x\n- path: /etc/passwd", Network: v1alpha1.PodNetwork{
			Interface:     "eth0",
			Address:       "10.0.0.9/32",
			MAC:           "02:00:00:00:00:09",
			MTU:           1440,
			WorkerAddress: "192.0.2.10/24",
			TunnelID:      7,
			TunnelPort:    4789,
			Routes:        []v1alpha1.PodRoute{{Destination: "0.0.0.0/0", Gateway: "169.254.1.1", Protocol: "boot"}},
			Neighbors:     []v1alpha1.PodNeighbor{{Address: "169.254.1.1", MAC: "ee:ee:ee:ee:ee:ee"}},
		}},
	}
	want := `#cloud-config
write_files:
    - path: /run/peerpod/apf.json
      content: |
        {"pod-network":{"podip":"10.0.0.9/32","pod-hw-addr":"02:00:00:00:00:09","interface":"eth0","worker-node-ip":"192.0.2.10/24","tunnel-type":"vxlan",` +
		`"routes":[{"dst":"0.0.0.0/0","gw":"169.254.1.1","dev":"eth0","protocol":"boot"}],` +
		`"neighbors":[{"ip":"169.254.1.1","hw-addr":"ee:ee:ee:ee:ee:ee","dev":"eth0","state":"permanent"}],"mtu":1440,"vxlan-port":4789,"vxlan-id":7},` +
		`"pod-namespace":"shop","pod-name":"web","tls-server-key":"key\n","tls-server-cert":"cert\n","tls-client-ca":"x\n- path: /etc/passwd","tls-min-version":"VersionTLS13"}
    - path: /run/peerpod/auth.json
      content: |
        {}
    - path: /run/peerpod/initdata
      content: |
        H4sI
    - path: /run/peerpod/scratch-space.marker
      content: ""
`
	if got, err := boot.UserData(); string(got) != want || err != nil {
		t.Errorf("got %v and\n%s", err, got)
	}
	boot.Initdata = strings.Repeat("A", maxUserDataSize)
	if _, err := boot.UserData(); !strings.Contains(fmt.Sprint(err), "of which initdata is 524288") {
		t.Errorf("got %v", err)
	}
}

func TestInitdata(t *testing.T) {
	encode := func(toml string) string {
		var packed bytes.Buffer
		writer := gzip.NewWriter(&packed)
		if _, err := writer.Write([]byte(toml)); errors.Join(err, writer.Close()) != nil {
			t.Fatal(err)
		}
		return base64.StdEncoding.EncodeToString(packed.Bytes())
	}
	good := encode("a = 1\r\n")
	for _, c := range []struct{ encoded, digest, want string }{
		{"", "", " <nil>"},
		{good[:8] + "\r\n" + good[8:] + "\n", Digest("a = 1\r\n"), good + " <nil>"},
		{good, "", good + " <nil>"},
		{good, Digest("a = 1\n"), "is not that of the pod's"},
		{"", Digest("a = 1\n"), "is not that of the pod's"},
		{"a = 1", "", "illegal base64"},
		{good[:len(good)-8], "", "unexpected EOF"},
		{encode(strings.Repeat("a", maxInitdataSize+1)), "", "more than 4194304 bytes"},
	} {
		if got := fmt.Sprintln(Initdata(c.encoded, c.digest)); !strings.Contains(got, c.want) {
			t.Errorf("%.20q gave %q, want %q", c.encoded, got, c.want)
		}
	}
}

func TestLaterPullSecretsWin(t *testing.T) {
	secret := func(name, key, text string) *corev1.Secret {
		return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{key: []byte(text)}}
	}
	got := fmt.Sprintln(Auth([]*corev1.Secret{
		secret("first", corev1.DockerConfigJsonKey, `{"auths": {"a": {"auth": "old"}, "b": {"auth": "kept", "email": "x"}, "empty": {}}}`),
		secret("broken", corev1.DockerConfigJsonKey, `{"auths": hunter2`),
		secret("legacy", corev1.DockerConfigKey, `{"a": {"username": "u", "password": "p"}}`),
	}))
	if want := `{"auths":{"a":{"auth":"dTpw"},"b":{"auth":"kept"}}} [broken] <nil>` + "\n"; got != want {
		t.Errorf("got %s", got)
	}
}
