package tenant

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
)

func (r *Reconciler) getTenantByName(ctx context.Context, name string) (*v1alpha1.Tenant, error) {
	tenant := &v1alpha1.Tenant{}
	err := r.Live.Get(ctx, client.ObjectKey{Name: name}, tenant)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("tenant %q does not exist; see 'sublet list'", name)
	}
	return tenant, err
}

// ListCheckpoints reports what restores have replaced in a tenant, one line each and newest first.
func (r *Reconciler) ListCheckpoints(ctx context.Context, name string, report func(string)) error {
	tenant, err := r.getTenantByName(ctx, name)
	if err != nil {
		return err
	}
	checkpoints, err := r.openCheckpoints(tenant.UID).list(ctx)
	if err != nil {
		return err
	}
	for _, saved := range checkpoints {
		if saved.EntryCount > 0 {
			report(fmt.Sprintf("%s  replaced at %s  %d objects", saved.id, saved.Saved.Format(time.RFC3339), saved.EntryCount))
		}
	}
	return nil
}

// UndoRestore restores the checkpoint with that ID, and saves the present data as a new one. It also ends
// an interrupted restore. The caller keeps every other restore of the tenant from running meanwhile.
func (r *Reconciler) UndoRestore(ctx context.Context, name, id string, report func(string)) error {
	content, err := r.planUndo(ctx, name, id)
	if err != nil {
		return fmt.Errorf("nothing was changed, since %w", err)
	}
	if err := content.run(ctx, content.prepareClaims, content.storeEntries); err != nil {
		return err
	}
	for _, sentence := range content.describeOutcome() {
		report(sentence)
	}
	return content.waitUntilResumed(ctx)
}

func (r *Reconciler) planUndo(ctx context.Context, name, id string) (*restoredContent, error) {
	tenant, err := r.getTenantByName(ctx, name)
	if err != nil {
		return nil, err
	}
	job := &restoreJob{Reconciler: r, existing: tenant, state: undoingRestore, overwrite: true, sourceCheckpoint: id}
	if err := job.checkTarget(tenant); err != nil {
		return nil, err
	}
	checkpoints := r.openCheckpoints(tenant.UID)
	saved, err := checkpoints.get(ctx, id)
	if err != nil {
		return nil, err
	}
	if saved == nil || saved.EntryCount == 0 {
		return nil, fmt.Errorf("tenant %q has no replaced data with the ID %q; 'sublet undo-restore %[1]s' lists the IDs", name, id)
	}
	// The tenant's API has accepted these objects, so they are only decoded, and not validated.
	content := newRestoredContent(job, checkpoints.read(ctx, saved), tenant.UID)
	if err := job.checkNewerSnapshots(ctx, content.data); err != nil {
		return nil, err
	}
	return content, r.edited(content.data, func(object client.Object) controlplane.Verdict {
		content.noteObject(object)
		return controlplane.Unchanged
	})(discardEntry)
}
