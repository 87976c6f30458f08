package tenant

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/pki"
)

// RestoreOptions choose among the tenants in a backup.
type RestoreOptions struct {
	// Only names the tenants to restore, even if they were deleted. With none, all that were not deleted are.
	Only []string
	// Skip, if set, omits the tenants that it accepts, without a report.
	Skip func(saved *v1alpha1.Tenant) bool
	// Overwrite also restores those that have data.
	Overwrite bool
}

// skipError says why a restore leaves a tenant unchanged without failing.
type skipError string

func (e skipError) Error() string { return string(e) }

// Restore reads a backup that has been checked, and tells what becomes of each tenant. A tenant that
// fails does not stop the others. It can be run again after an interruption.
func (r *Reconciler) Restore(ctx context.Context, from io.Reader, options RestoreOptions, tell func(tenant, outcome string)) error {
	var failures []error
	err := archive.ReadTenants(from, func(saved *v1alpha1.Tenant, data func(add func(key string, value []byte) error) error) error {
		if len(options.Only) > 0 && !slices.Contains(options.Only, saved.Name) || options.Skip != nil && options.Skip(saved) {
			return nil
		}
		outcome, err := r.restoreTenant(ctx, saved, data, options)
		if skipped, ok := errors.AsType[skipError](err); ok {
			outcome = "left as it is: " + string(skipped)
		} else if err != nil {
			outcome, failures = "failed", append(failures, fmt.Errorf("tenant %s: %w", saved.Name, err))
		}
		tell(saved.Name, outcome)
		return ctx.Err()
	})
	return errors.Join(append(failures, err)...)
}

func (r *Reconciler) restoreTenant(ctx context.Context, saved *v1alpha1.Tenant, data entries, options RestoreOptions) (outcome string, _ error) {
	var savedRecord *record
	spool, err := r.spoolEntries(func(add func(key string, value []byte) error) error {
		return data(func(key string, value []byte) (err error) {
			if key == recordKey {
				if savedRecord, err = parseSavedRecord(value); err != nil {
					return err
				}
			}
			return add(key, value)
		})
	})
	if err != nil {
		return "", err
	}
	defer spool.Close()
	job, err := r.planRestore(ctx, saved, savedRecord, options)
	if err != nil {
		return "", err
	}
	content := newRestoredContent(job, spool.read, saved.UID)
	// A workload over the tenant's limits is restored, since a backup's spec cannot be edited first. The controllers leave it alone.
	err = r.validateEntries(ctx, spool.read, func(object client.Object) error {
		content.noteObject(object)
		return nil
	})(discardEntry)
	if err != nil {
		return "", err
	}
	if savedRecord == nil && job.existing != nil && !isCreatedByRestore(job.existing) {
		return "", skipError("the backup is from before it first started")
	}
	if err := job.checkNewerSnapshots(ctx, spool.read); err != nil {
		return "", err
	}
	err = job.run(ctx, content.prepareClaims, content.storeEntries, func(ctx context.Context) error {
		if savedRecord == nil {
			return nil
		}
		return r.removeTombstone(ctx, savedRecord.Identity)
	})
	if err != nil {
		return "", err
	}
	return strings.Join(append([]string{"restored"}, content.describeOutcome()...), "\n  "), nil
}

func parseSavedRecord(value []byte) (*record, error) {
	saved := &record{}
	if err := json.Unmarshal(value, saved); err != nil {
		return nil, fmt.Errorf("reading its record in the backup: %w", err)
	}
	if saved.Format != storeFormat {
		return nil, fmt.Errorf("its data has format %d, and this release reads format %d; run a newer Sublet", saved.Format, storeFormat)
	}
	return saved, nil
}

// planRestore only reads. Its job leaves the spec of an existing Tenant as the admin has it now.
func (r *Reconciler) planRestore(ctx context.Context, saved *v1alpha1.Tenant, savedRecord *record, options RestoreOptions) (*restoreJob, error) {
	live, isNamed := &v1alpha1.Tenant{}, len(options.Only) > 0
	err := r.Live.Get(ctx, client.ObjectKey{Name: saved.Name}, live)
	if apierrors.IsNotFound(err) {
		return r.planCreation(ctx, saved, savedRecord, isNamed)
	}
	if err != nil {
		return nil, err
	}
	liveRecord, err := r.readLiveRecord(ctx, live)
	if err != nil {
		return nil, err
	}
	isSame, err := r.isSameTenant(ctx, live, liveRecord, saved.UID, savedRecord)
	if err != nil {
		return nil, err
	}
	const nameTaken = "a different tenant has this name now; to restore the one in the backup, delete that Tenant first"
	job := &restoreJob{Reconciler: r, existing: live, state: restoringInPlace, overwrite: liveRecord != nil}
	switch {
	case isDoomed(live):
		return nil, skipError("it is being deleted")
	case isUnpacking(live):
		return nil, skipError("a snapshot is being restored into it")
	case savedRecord == nil && isCreatedByRestore(live) && !metav1.HasAnnotation(live.ObjectMeta, identityAnnotation):
		return job, nil // Neither has an identity yet.
	case !isSame && isNamed:
		return nil, errors.New(nameTaken)
	case !isSame:
		return nil, skipError(nameTaken)
	case live.Spec.Mode != saved.Spec.Mode:
		return nil, skipError("it has another mode now")
	case liveRecord != nil && !options.Overwrite && !isRestoring(live):
		return nil, skipError("it has data; pass --overwrite to replace that")
	}
	return job, job.checkTarget(live)
}

func (r *Reconciler) planCreation(ctx context.Context, saved *v1alpha1.Tenant, savedRecord *record, isNamed bool) (*restoreJob, error) {
	desired := &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: saved.Name, Labels: saved.Labels, Annotations: maps.Clone(saved.Annotations)}, Spec: saved.Spec}
	var identity pki.Identity
	if savedRecord != nil {
		identity = savedRecord.Identity
		metav1.SetMetaDataAnnotation(&desired.ObjectMeta, identityAnnotation, fingerprintIdentity(identity))
	}
	deleted, err := r.wasDeleted(ctx, saved.UID, identity)
	if err == nil && !deleted && saved.UID != "" { // A Tenant that was deleted while the store lacked its record has only this tombstone.
		deleted, err = r.wasDeleted(ctx, saved.UID, pki.Identity{})
	}
	if err != nil {
		return nil, err
	}
	if deleted && !isNamed {
		return nil, skipError("it was deleted; pass --tenant " + saved.Name + " to bring it back")
	}
	return &restoreJob{Reconciler: r, desired: desired, state: restoringAnew}, nil
}
