package tenant

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/pki"
)

// Tombstones record deleted Tenants on the host, so that they outlast the store. A tombstone maps a hash of
// the Tenant's UID or identity to the deletion time, in the ConfigMap that is named after the hash's first digit.
// This is a stored format.
const (
	tombstonePrefix    = "sublet-deleted-tenants-"
	tombstonesPerShard = 4000
)

func hashTombstoneKey(value []byte) string { return fmt.Sprintf("%.12x", sha256.Sum256(value)) }

func newTombstoneShard(key string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: v1alpha1.SystemNamespace, Name: tombstonePrefix + key[:1]}}
}

// wasDeleted reports whether a tenant was deliberately deleted on this host. It matches by identity,
// which survives a restore, or by uid if identity is empty.
func (r *Reconciler) wasDeleted(ctx context.Context, uid types.UID, identity pki.Identity) (bool, error) {
	key := hashTombstoneKey([]byte(uid))
	if len(identity.FrontProxyCA.Key) > 0 {
		key = hashTombstoneKey(identity.FrontProxyCA.Key)
	}
	shard := newTombstoneShard(key)
	if err := r.Live.Get(ctx, client.ObjectKeyFromObject(shard), shard); client.IgnoreNotFound(err) != nil {
		return false, fmt.Errorf("reading the tombstones in ConfigMap %s: %w", shard.Name, err)
	}
	return shard.Data[key] != "", nil
}

// removeTombstone is for a deleted tenant that has been restored under a new UID.
func (r *Reconciler) removeTombstone(ctx context.Context, identity pki.Identity) error {
	if deleted, err := r.wasDeleted(ctx, "", identity); err != nil || !deleted {
		return err
	}
	key := hashTombstoneKey(identity.FrontProxyCA.Key)
	return r.editTombstones(ctx, key, func(tombstones map[string]string) { delete(tombstones, key) })
}

// writeTombstones precedes the destruction of a tenant's data. A Tenant that is deleted
// together with its CRD gets none, so that a restore brings it back without being named.
func (s *scope) writeTombstones(ctx context.Context) error {
	if deleted, err := s.wasDeleted(ctx, s.tenant.UID, pki.Identity{}); err != nil || deleted {
		return err
	}
	if crdUID, err := s.getCRDUID(ctx); err != nil || crdUID == "" {
		return err
	}
	keys := []string{hashTombstoneKey([]byte(s.tenant.UID))}
	stored, err := readRecord(ctx, s.space)
	if err != nil && s.Store.Ping(ctx) != nil { // A record that is damaged must not block the deletion.
		return err
	}
	if stored != nil {
		keys = slices.Insert(keys, 0, hashTombstoneKey(stored.Identity.FrontProxyCA.Key)) // The UID's tombstone marks completion.
	}
	for _, key := range keys {
		err := s.editTombstones(ctx, key, func(tombstones map[string]string) {
			if len(tombstones) >= tombstonesPerShard {
				delete(tombstones, slices.MinFunc(slices.Collect(maps.Keys(tombstones)), func(a, b string) int { return strings.Compare(tombstones[a], tombstones[b]) }))
			}
			tombstones[key] = s.Clock.Now().UTC().Format(time.RFC3339)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Reconciler) editTombstones(ctx context.Context, key string, edit func(tombstones map[string]string)) error {
	isRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err := retry.OnError(retry.DefaultRetry, isRace, func() error {
		shard := newTombstoneShard(key)
		_, err := controllerutil.CreateOrUpdate(ctx, r.Live, shard, func() error {
			if shard.Data == nil {
				shard.Data = map[string]string{}
			}
			edit(shard.Data)
			return nil
		})
		return err
	})
	if err != nil {
		return fmt.Errorf("writing the tombstones in ConfigMap %s: %w", newTombstoneShard(key).Name, err)
	}
	return nil
}

// getCRDUID returns the UID of the Tenant CRD, or an empty UID if that is absent or being deleted.
func (r *Reconciler) getCRDUID(ctx context.Context) (types.UID, error) {
	crd := &metav1.PartialObjectMetadata{}
	crd.SetGroupVersionKind(extensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	if err := r.Live.Get(ctx, client.ObjectKey{Name: "tenants." + v1alpha1.GroupVersion().Group}, crd); err != nil || crd.DeletionTimestamp != nil {
		return "", client.IgnoreNotFound(err)
	}
	return crd.UID, nil
}
