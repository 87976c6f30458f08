package translate

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Token is a ServiceAccount token that a pod projects.
type Token struct {
	Audience          string
	ExpirationSeconds int64
}

// Key is the token's key in the pod's token Secret.
func (t Token) Key() string { return hash(fmt.Sprint(t.ExpirationSeconds, " ", t.Audience)) }

func tokenOf(projection *corev1.ServiceAccountTokenProjection) Token {
	return Token{Audience: projection.Audience, ExpirationSeconds: ptr.Deref(projection.ExpirationSeconds, 3600)}
}

// Tokens returns the tokens that a pod projects, by key.
func Tokens(pod *corev1.Pod) map[string]Token {
	tokens := map[string]Token{}
	eachProjection(&pod.Spec, func(source *corev1.VolumeProjection) {
		if source.ServiceAccountToken != nil {
			token := tokenOf(source.ServiceAccountToken)
			tokens[token.Key()] = token
		}
	})
	return tokens
}

// projectTokens takes tokens from a Secret that Sublet renews. The kubelet's own would be the host's.
func projectTokens(s *podScope) {
	spec := &s.host.Spec
	spec.ServiceAccountName, spec.DeprecatedServiceAccount = cmp.Or(s.Spec.WorkloadIdentities[s.pod.Namespace+"/"+s.pod.Spec.ServiceAccountName], WorkloadAccount), ""
	spec.AutomountServiceAccountToken = new(false)
	eachProjection(spec, func(source *corev1.VolumeProjection) {
		if token := source.ServiceAccountToken; token != nil {
			*source = corev1.VolumeProjection{Secret: &corev1.SecretProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: TokenSecretName(s.pod.Namespace, s.pod.Name)},
				Items:                []corev1.KeyToPath{{Key: tokenOf(token).Key(), Path: token.Path, User: token.User}},
			}}
		}
	})
}
