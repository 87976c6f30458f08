package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// seedField of the server's Secret derives the link secrets and webhook paths. No backup has it, or the admin token.
const seedField = "seed"

const tokenReadTimeout = 15 * time.Second

func deriveSecret(purpose string, seed []byte) string {
	return fmt.Sprintf("%x", sha256.Sum256(append([]byte(purpose), seed...)))
}

// secret is known only to those who can read the server's Secret.
func (e *entrance) secret(purpose string) string { return deriveSecret(purpose, e.seed) }

// ensureSecrets generates the seed and the admin token unless another replica or an earlier start has.
// It replaces a token that an earlier release derived from the authority's key.
func (e *entrance) ensureSecrets(ctx context.Context) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		secret, err := e.secrets.Get(ctx, v1alpha1.ServerSecret, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if len(secret.Data[seedField]) == 0 {
			secret.Data[seedField] = []byte(rand.Text())
		}
		if token := string(secret.Data[v1alpha1.TokenKey]); token == "" || token == deriveSecret("admin", secret.Data[corev1.TLSPrivateKeyKey]) {
			secret.Data[v1alpha1.TokenKey] = []byte(rand.Text())
		}
		e.seed = secret.Data[seedField]
		_, err = e.secrets.Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}

func (e *entrance) rotateToken(ctx context.Context) error {
	return e.publish(ctx, map[string][]byte{v1alpha1.TokenKey: []byte(rand.Text())})
}

// hasAdminToken reads the token from the host for each request, so that every replica follows a rotation at once.
// Concurrent requests share one read, which bounds the load that unauthenticated callers can put on the host.
func (e *entrance) hasAdminToken(r *http.Request) (bool, error) {
	given, isBearer := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !isBearer || given == "" {
		return false, nil
	}
	expected, err, _ := e.tokenReads.Do("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), tokenReadTimeout)
		defer cancel()
		secret, err := e.secrets.Get(ctx, v1alpha1.ServerSecret, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return bytes.TrimSpace(secret.Data[v1alpha1.TokenKey]), nil
	})
	if err != nil {
		return false, fmt.Errorf("reading the admin token from the host: %w", err)
	}
	return subtle.ConstantTimeCompare([]byte(given), expected.([]byte)) == 1, nil
}
