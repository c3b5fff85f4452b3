package translate

import corev1 "k8s.io/api/core/v1"

// ConfigMap returns the host's copy of a ConfigMap. It is never immutable.
func (t *Tenant) ConfigMap(source *corev1.ConfigMap) *corev1.ConfigMap {
	host := &corev1.ConfigMap{ObjectMeta: t.HostMeta(source), Data: source.Data, BinaryData: source.BinaryData}
	host.Name = HostName(ConfigMap, source.Name)
	return host
}

// Secret returns the host's copy of a Secret. It is never immutable, and has no type that a host controller acts on.
func (t *Tenant) Secret(source *corev1.Secret) *corev1.Secret {
	host := &corev1.Secret{ObjectMeta: t.HostMeta(source), Type: corev1.SecretTypeOpaque, Data: source.Data}
	if source.Type == corev1.SecretTypeDockerConfigJson || source.Type == corev1.SecretTypeDockercfg {
		host.Type = source.Type
	}
	return host
}
