package translate

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
)

// Credential is a trust bundle or a certificate that a pod projects. Sublet gets
// it from the tenant's API, and keeps it in a Secret on the host.
type Credential struct {
	Volume string
	Index  int
	Source *corev1.VolumeProjection
}

// The parts of a credential, each of which has a key in that Secret.
const (
	PartKey          = "key"
	PartCertificates = "crt"
	PartBoth         = "pem"
)

// Key is where a part of the credential is kept.
func (c Credential) Key(part string) string { return fmt.Sprintf("%s.%d.%s", c.Volume, c.Index, part) }

// CredentialSecretName names the host Secret with a pod's credentials.
func CredentialSecretName(namespace, pod string) string { return Name(namespace, pod+"/certs") }

// Credentials lists those that a pod projects.
func Credentials(pod *corev1.Pod) []Credential {
	var credentials []Credential
	for _, volume := range pod.Spec.Volumes {
		if volume.Projected == nil {
			continue
		}
		for i, source := range volume.Projected.Sources {
			if source.ClusterTrustBundle != nil || source.PodCertificate != nil {
				credentials = append(credentials, Credential{volume.Name, i, &volume.Projected.Sources[i]})
			}
		}
	}
	return credentials
}

func projectCredentials(s *podScope) {
	for _, credential := range Credentials(s.host) {
		secret := &corev1.SecretProjection{LocalObjectReference: corev1.LocalObjectReference{Name: CredentialSecretName(s.pod.Namespace, s.pod.Name)}}
		add := func(part, path string, user *int64) {
			if path != "" {
				secret.Items = append(secret.Items, corev1.KeyToPath{Key: credential.Key(part), Path: path, User: user})
			}
		}
		if bundle := credential.Source.ClusterTrustBundle; bundle != nil {
			add(PartCertificates, bundle.Path, bundle.User)
		} else {
			certificate := credential.Source.PodCertificate
			add(PartBoth, certificate.CredentialBundlePath, certificate.User)
			add(PartKey, certificate.KeyPath, certificate.User)
			add(PartCertificates, certificate.CertificateChainPath, certificate.User)
		}
		*credential.Source = corev1.VolumeProjection{Secret: secret}
	}
}
