package tenant

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/batteries"
)

// secretPollInterval is how often a standalone cluster reads its batteries' Secrets.
const secretPollInterval = time.Minute

// readBatterySecrets also arranges a reconcile for when one of the Secrets changes.
func (s *scope) readBatterySecrets(ctx context.Context) (batteries.Secrets, error) {
	secrets := batteries.Secrets{Namespace: v1alpha1.SystemNamespace, ByName: map[string]batteries.Secret{}}
	if s.isStandalone() {
		secrets.Namespace = s.tenant.HostNamespaceName()
	}
	var queries []query
	for _, name := range batteries.ListSecretNames(s.tenant.Spec.Batteries) {
		key := cache.NewObjectName(secrets.Namespace, name)
		secret, err := s.readBatterySecret(ctx, key)
		if err != nil {
			return secrets, fmt.Errorf("reading the Secret %s: %w", key, err)
		}
		if queries = append(queries, querySecret(key)); secret != nil {
			secrets.ByName[name] = batteries.Secret{UID: secret.UID, Data: secret.Data}
		}
	}
	if !s.isStandalone() {
		s.provisioner.secrets.release(s.tenant.Name, queries...)
	}
	return secrets, nil
}

// readBatterySecret returns nil if the Secret does not exist.
func (s *scope) readBatterySecret(ctx context.Context, key cache.ObjectName) (*corev1.Secret, error) {
	if s.isStandalone() {
		s.recheckIn(secretPollInterval)
		secret := &corev1.Secret{}
		if err := s.Live.Get(ctx, key.AsNamespacedName(), secret); err != nil {
			return nil, client.IgnoreNotFound(err)
		}
		return secret, nil
	}
	found, err := s.provisioner.secrets.read(ctx, s.tenant.Name, querySecret(key))
	if len(found) == 0 {
		return nil, err
	}
	return found[0].(*corev1.Secret), nil
}

func querySecret(key cache.ObjectName) query {
	return byName(corev1.SchemeGroupVersion.WithResource("secrets"), key)
}
