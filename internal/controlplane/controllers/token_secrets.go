package controllers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	tokens "k8s.io/kubernetes/pkg/serviceaccount"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/internal/pki"
)

// newTokenReissuer removes revoked tokens from ServiceAccount token Secrets, which the token controller then fills again.
// One successful pass is enough, because a rotation restarts the cluster.
func newTokenReissuer(_ context.Context, e *Environment) (runner, error) {
	secrets := e.Informers.Core().V1().Secrets().Lister()
	return runnerFunc(func(ctx context.Context, _ int) {
		backoff := wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Steps: math.MaxInt, Cap: 5 * time.Minute}
		_ = backoff.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (bool, error) { // It fails only when ctx ends.
			all, err := secrets.List(labels.Everything())
			for _, secret := range all {
				err = errors.Join(err, clearRevokedToken(ctx, e, secret))
			}
			if err != nil { // A webhook of the tenant's may be down.
				klog.FromContext(ctx).V(1).Info("Retrying to replace revoked tokens", "err", err)
			}
			return err == nil, nil
		})
		<-ctx.Done()
	}), nil
}

func clearRevokedToken(ctx context.Context, e *Environment, secret *corev1.Secret) error {
	if secret.Type != corev1.SecretTypeServiceAccountToken || ptr.Deref(secret.Immutable, false) {
		return nil
	}
	token := string(secret.Data[corev1.ServiceAccountTokenKey])
	if _, verified := e.Identity.VerifyToken(token); verified || pki.ParseUnverifiedClaims(token).Issuer != tokens.LegacyIssuer {
		return nil
	}
	secret = secret.DeepCopy()
	delete(secret.Data, corev1.ServiceAccountTokenKey)
	if _, err := e.Client.CoreV1().Secrets(secret.Namespace).Update(ctx, secret, metav1.UpdateOptions{}); err != nil {
		return fmt.Errorf("updating Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}
	return nil
}
