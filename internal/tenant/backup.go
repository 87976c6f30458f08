package tenant

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
)

// GetRestoreID returns a value that changes each time that a tenant in the shared store is restored.
func GetRestoreID(tenant *v1alpha1.Tenant) string { return tenant.Annotations[editionAnnotation] }

// Backup passes on each Tenant with its data. A tenant whose data cannot be read goes to reportMissing, and stops no other.
// It fails if that is so for every tenant, as when the store is lost or unreachable.
func (r *Reconciler) Backup(ctx context.Context, add func(archive.Item) error, reportMissing func(name string, cause error)) error {
	tenants := &v1alpha1.TenantList{}
	if err := r.Live.List(ctx, tenants); err != nil {
		return err
	}
	var lastFailure error
	savedCount := 0
	for _, tenant := range tenants.Items {
		if isDoomed(&tenant) || tenant.Annotations[v1alpha1.RestoringAnnotation] == unpackingAnew {
			continue
		}
		// The list ages while the tenants before this one are read.
		live := &v1alpha1.Tenant{}
		if err := r.Live.Get(ctx, client.ObjectKeyFromObject(&tenant), live); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("tenant %s: %w", tenant.Name, err)
		}
		if live.UID != tenant.UID || isDoomed(live) {
			continue
		}
		tenant = *live
		data, release, err := r.prepareBackup(ctx, &tenant)
		if err == nil {
			if err = r.checkNotRestored(ctx, &tenant); err != nil {
				release()
			}
		}
		if err != nil {
			reportMissing(tenant.Name, err)
			lastFailure = fmt.Errorf("tenant %s: %w", tenant.Name, err)
			continue
		}
		if err = addTenant(add, &tenant, data); err == nil && !r.delegates(&tenant) {
			err = r.checkNotRestored(ctx, &tenant) // That was a second read of the store.
		}
		if release(); err != nil {
			return fmt.Errorf("tenant %s: %w", tenant.Name, err)
		}
		savedCount++
	}
	if savedCount == 0 && lastFailure != nil {
		return fmt.Errorf("no tenant can be backed up: %w", lastFailure)
	}
	return ctx.Err()
}

// checkNotRestored fails if a restore has begun since tenant was read, so that an export may have seen partial data.
func (r *Reconciler) checkNotRestored(ctx context.Context, tenant *v1alpha1.Tenant) error {
	live := &v1alpha1.Tenant{}
	if err := r.Live.Get(ctx, client.ObjectKeyFromObject(tenant), live); err != nil {
		return client.IgnoreNotFound(err)
	}
	if live.UID == tenant.UID && (isRestoring(live) || GetRestoreID(live) != GetRestoreID(tenant)) {
		return errors.New("a restore of it began during the backup; take the backup again")
	}
	return nil
}

// prepareBackup reads all of a tenant's data once, so that a failure shows before any of it is in the backup.
func (r *Reconciler) prepareBackup(ctx context.Context, tenant *v1alpha1.Tenant) (data entries, release func(), _ error) {
	stored, err := readRecord(ctx, r.Store.Space(tenant.UID))
	started := tenant.Status.HostNamespace != ""
	switch {
	case err != nil:
		return nil, nil, err
	case isRestoring(tenant):
		return nil, nil, errors.New("it is being restored; if that was interrupted, run the restore again")
	case stored == nil && started || stored.isOutdated(tenant):
		return nil, nil, errors.New("the store has no data for the tenant; restore it, or delete the Tenant")
	case r.delegates(tenant) && started:
		return r.fetchPod(ctx, tenant)
	case r.delegates(tenant):
		return func(func(string, []byte) error) error { return nil }, func() {}, nil
	}
	// A second read needs no spool file, for which a full disk has no space.
	data = r.exportData(ctx, tenant)
	return data, func() {}, data(func(string, []byte) error { return nil })
}

func addTenant(add func(archive.Item) error, tenant *v1alpha1.Tenant, data entries) error {
	named := metav1.ObjectMeta{Name: tenant.Name, UID: tenant.UID, CreationTimestamp: tenant.CreationTimestamp, Labels: tenant.Labels, Annotations: tenant.Annotations}
	if err := add(archive.Item{Tenant: &v1alpha1.Tenant{ObjectMeta: named, Spec: tenant.Spec}}); err != nil {
		return err
	}
	return data(func(key string, value []byte) error {
		return add(archive.Item{Entry: &archive.Entry{Key: key, Value: value}})
	})
}

// fetchPod reads all of a pod's entries into an encrypted spool file. It leaves the store its room.
func (r *Reconciler) fetchPod(ctx context.Context, tenant *v1alpha1.Tenant) (data entries, release func(), _ error) {
	ctx, cancel := context.WithTimeout(ctx, 2*podWait)
	defer cancel()
	spool, err := archive.NewEncryptedSpool(r.ScratchDir)
	if err != nil {
		return nil, nil, err
	}
	var exportErr error
	sendErr := sendEntries(spool, func(add func(key string, value []byte) error) error {
		exportErr = r.exportPod(ctx, tenant)(func(key string, value []byte) error { return cmp.Or(r.Store.Usage().Full(), add(key, value)) })
		return exportErr
	})
	reader, readErr := spool.NewReader()
	if err := errors.Join(exportErr, sendErr, readErr); err != nil {
		return nil, nil, errors.Join(err, spool.Close())
	}
	return receiveEntries(reader), func() { _ = spool.Close() }, nil
}
