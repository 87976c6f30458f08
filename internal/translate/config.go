package translate

import corev1 "k8s.io/api/core/v1"

// ConfigMap is the host copy of a ConfigMap.
func (t *Tenant) ConfigMap(configMap *corev1.ConfigMap) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: t.Meta(configMap), Data: configMap.Data, BinaryData: configMap.BinaryData}
}

// Secret is the host copy of a Secret. Its type survives only where the host needs
// it: the host would fill a ServiceAccount token Secret with a token of its own.
func (t *Tenant) Secret(secret *corev1.Secret) *corev1.Secret {
	host := &corev1.Secret{ObjectMeta: t.Meta(secret), Type: corev1.SecretTypeOpaque, Data: secret.Data}
	switch secret.Type {
	case corev1.SecretTypeDockercfg, corev1.SecretTypeDockerConfigJson, corev1.SecretTypeTLS:
		host.Type = secret.Type
	}
	return host
}
