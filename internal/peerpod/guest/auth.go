package guest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

const maxAuthSize = 12288

type login struct {
	Auth     string `json:"auth"`
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
}

type dockerConfig struct {
	Auths map[string]login `json:"auths"`
}

// Auth merges pull secrets into auth.json, with later ones winning. It is empty if they hold
// no login. Like the kubelet it skips those that it cannot parse, and it returns their names.
func Auth(secrets []*corev1.Secret) (document string, unparsed []string, err error) {
	merged := dockerConfig{Auths: map[string]login{}}
	for _, secret := range secrets {
		var config dockerConfig
		// The parser's error is dropped, because it could quote the Secret.
		if json.Unmarshal(secret.Data[corev1.DockerConfigJsonKey], &config) != nil &&
			json.Unmarshal(secret.Data[corev1.DockerConfigKey], &config.Auths) != nil {
			unparsed = append(unparsed, secret.Name)
			continue
		}
		for registry, l := range config.Auths {
			if l.Auth == "" && l.Username != "" {
				l.Auth = base64.StdEncoding.EncodeToString([]byte(l.Username + ":" + l.Password))
			}
			if l.Auth != "" {
				merged.Auths[registry] = login{Auth: l.Auth}
			}
		}
	}
	if len(merged.Auths) == 0 {
		return "", unparsed, nil
	}
	data, err := json.Marshal(merged)
	if err != nil {
		return "", unparsed, err
	}
	if len(data) > maxAuthSize {
		return "", unparsed, fmt.Errorf("the pull secrets come to %d bytes, and the limit is %d", len(data), maxAuthSize)
	}
	return string(data), unparsed, nil
}
