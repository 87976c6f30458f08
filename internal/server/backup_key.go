package server

import (
	"context"
	"fmt"
	"io"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
)

const backupKeyFinalizer = "sublet.dev/backup-key"

// loadBackupKeys returns the keys in the host's Secret, which it creates if that is missing. The first key encrypts.
// exportedTo is empty until that key has been exported.
func (s *server) loadBackupKeys(ctx context.Context) (keys []archive.Key, exportedTo string, _ error) {
	secret, err := s.ensureBackupKeySecret(ctx)
	if err == nil {
		keys, err = archive.ParseKeys(secret.Data[v1alpha1.BackupKeyField])
	}
	if err != nil {
		return nil, "", fmt.Errorf("reading the backup key in the host's Secret %s/%s: %w", v1alpha1.SystemNamespace, v1alpha1.BackupKeySecret, err)
	}
	return keys, secret.Annotations[v1alpha1.ExportedKeyAnnotationPrefix+keys[0].ID], nil
}

func (s *server) ensureBackupKeySecret(ctx context.Context) (*corev1.Secret, error) {
	secrets := s.host.CoreV1().Secrets(v1alpha1.SystemNamespace)
	secret, err := secrets.Get(ctx, v1alpha1.BackupKeySecret, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return secret, err
	}
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		return nil, err
	}
	secret, err = secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.BackupKeySecret, Finalizers: []string{backupKeyFinalizer}},
		Data:       map[string][]byte{v1alpha1.BackupKeyField: []byte(identity.String() + "\n")},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) { // Another replica was first.
		return secrets.Get(ctx, v1alpha1.BackupKeySecret, metav1.GetOptions{})
	}
	return secret, err
}

// keyring decrypts backups with the host's keys, or with age file keys that a client has unwrapped with its own.
type keyring struct {
	keys     []archive.Key
	fileKeys [][]byte
}

// findIdentity returns nil if nothing in the keyring decrypts ageHeader.
func (k keyring) findIdentity(ageHeader []byte) age.Identity {
	var candidates []age.Identity
	for _, key := range k.keys {
		candidates = append(candidates, key.Identity)
	}
	for _, fileKey := range k.fileKeys {
		candidates = append(candidates, age.NewInjectedFileKeyIdentity(fileKey))
	}
	// An injected file key matches every header until the MAC is checked, so each candidate is tried alone.
	for _, identity := range candidates {
		if _, err := age.DecryptHeader(ageHeader, identity); err == nil {
			return identity
		}
	}
	return nil
}

// decrypt passes an unencrypted backup through unchanged.
func (k keyring) decrypt(backup io.Reader) (io.Reader, error) {
	ageHeader, backup := archive.PeekAgeHeader(backup)
	identity := k.findIdentity(ageHeader)
	if identity != nil {
		return archive.Decrypt(backup, identity)
	}
	if ageHeader != nil {
		return nil, fmt.Errorf("%w; pass --key-file with the key that was exported from the host that took the backup", archive.ErrNoMatchingKey)
	}
	return archive.Decrypt(backup)
}
