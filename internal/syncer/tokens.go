package syncer

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/sublet-dev/sublet/internal/translate"
)

// A token names its pod's node. The first is issued before there is one, so that the kubelet never waits for it.
const renewAtKey, boundKey = "sublet.dev/renew-at", "sublet.dev/names-node"

// addTokens keeps a Secret of fresh, pod-bound tokens for each pod that projects any.
func (t *Tenant) addTokens() {
	t.tokens = addMirror(t, &mirror[*corev1.Secret]{
		hostName: translate.TokenSecretName,
		want:     t.wantTokens,
		update:   func(have, want *corev1.Secret) { have.Data = want.Data },
		report: func(_ context.Context, name cache.ObjectName, have *corev1.Secret, err error) error {
			if err == nil && have != nil {
				t.queue.addAfter(t.tokens, name, t.untilRenewal(have))
			}
			return err
		},
	})
}

// podSecret is an empty host Secret that belongs to a pod.
func (t *Tenant) podSecret(pod *corev1.Pod, hostName func(namespace, name string) string) *corev1.Secret {
	meta := t.translator().Meta(&metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID})
	meta.Name = hostName(pod.Namespace, pod.Name)
	return &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{}}
}

func (t *Tenant) untilRenewal(secret *corev1.Secret) time.Duration {
	renewAt, _ := time.Parse(time.RFC3339, secret.Annotations[renewAtKey]) // An unreadable time is long past.
	return renewAt.Sub(t.host.Clock.Now())
}

// hasRevokedToken reports whether the token key has been rotated since secret was written.
func (t *Tenant) hasRevokedToken(secret *corev1.Secret) bool {
	for _, token := range secret.Data {
		if !t.cluster.HasSignedToken(string(token)) {
			return true
		}
	}
	return false
}

func (t *Tenant) wantTokens(ctx context.Context, name cache.ObjectName, have *corev1.Secret) (*corev1.Secret, error) {
	pod := t.pod(name)
	if pod == nil || podutil.IsPodTerminal(pod) {
		return nil, nil
	}
	tokens := translate.Tokens(pod)
	if len(tokens) == 0 {
		return nil, nil
	}
	if have != nil && translate.OriginUID(have) == pod.UID && len(have.Data) == len(tokens) && t.untilRenewal(have) > 0 &&
		have.Annotations[boundKey] == pod.Spec.NodeName && !t.hasRevokedToken(have) {
		return have, nil
	}
	secret := t.podSecret(pod, translate.TokenSecretName)
	secret.Annotations[boundKey] = pod.Spec.NodeName
	shortest := 24 * time.Hour
	for key, token := range tokens {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: &token.ExpirationSeconds,
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
		}}
		if token.Audience != "" {
			request.Spec.Audiences = []string{token.Audience}
		}
		issued, err := t.client().CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
		if err != nil {
			err = fmt.Errorf("requesting a token for the service account %s: %w", pod.Spec.ServiceAccountName, err)
			t.warn(ctx, pod, "FailedMount", err.Error())
			return nil, err
		}
		secret.Data[key] = []byte(issued.Status.Token)
		shortest = min(shortest, time.Duration(token.ExpirationSeconds)*time.Second)
	}
	// Sooner than the kubelet's four fifths: it can take two minutes to see a changed Secret.
	secret.Annotations[renewAtKey] = t.host.Clock.Now().Add(shortest / 2).UTC().Format(time.RFC3339)
	return secret, nil
}
