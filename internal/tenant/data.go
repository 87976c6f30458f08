package tenant

import (
	"context"
	"errors"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/store"
)

// entries passes keys and their values to add, in the order of controlplane.Export.
type entries func(add func(key string, value []byte) error) error

// exportData reads all that is stored of a tenant, as of one moment, wherever that is.
func (r *Reconciler) exportData(ctx context.Context, tenant *v1alpha1.Tenant) entries {
	if r.delegates(tenant) {
		return r.exportPod(ctx, tenant)
	}
	return exportSpace(ctx, r.Store.Space(tenant.UID))
}

// replaceData is for a tenant that stands still. It can be run again after an interruption.
func (r *Reconciler) replaceData(ctx context.Context, tenant *v1alpha1.Tenant, with entries) error {
	if r.delegates(tenant) {
		return r.replacePod(ctx, tenant, with)
	}
	s := &scope{Reconciler: r, tenant: tenant, space: r.Store.Space(tenant.UID)}
	if err := replaceSpace(ctx, s.space, with); err != nil {
		return err
	}
	return s.markEdition(ctx)
}

func exportSpace(ctx context.Context, space *store.Space) entries {
	return func(add func(key string, value []byte) error) error {
		return controlplane.Export(ctx, space, func(entry store.Entry) error { return add(entry.Key, entry.Value) })
	}
}

// replaceSpace overwrites the tenant's record and never deletes it, so that an interruption cannot lose the tenant's keys.
func replaceSpace(ctx context.Context, space *store.Space, with entries) error {
	for _, prefix := range []string{"builtin/", "custom/"} {
		if err := space.Purge(ctx, prefix); err != nil {
			return err
		}
	}
	remaining, _, err := space.Keys(ctx, "")
	if err != nil {
		return err
	}
	recordEntry := store.Entry{Key: recordKey}
	for _, entry := range remaining {
		if entry.Key == recordKey {
			recordEntry.Revision = entry.Revision
		} else if err := space.Delete(ctx, entry); err != nil {
			return err
		}
	}
	importer := controlplane.NewImporter(space)
	err = with(func(key string, value []byte) error {
		if key != recordKey {
			return importer.Add(ctx, key, value)
		}
		recordEntry.Value = value
		_, written, err := space.Put(ctx, recordEntry)
		if err == nil && !written {
			return errors.New("the tenant's record in the store changed while it was being restored")
		}
		return err
	})
	return errors.Join(err, importer.Wait())
}
