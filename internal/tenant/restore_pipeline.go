package tenant

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// The values of v1alpha1.RestoringAnnotation: a backup, a snapshot or a checkpoint is being restored.
const (
	restoringInPlace, restoringAnew = "in-place", "anew"
	unpackingInPlace, unpackingAnew = "snapshot-in-place", "snapshot-anew"
	undoingRestore                  = "undo"
)

const (
	// restoreIDAnnotation is new for each attempt. The reconciler echoes it in the Ready condition once it has stopped the tenant.
	restoreIDAnnotation = "sublet.dev/restore-id"
	// checkpointAnnotation has the ID under which the replaced data is saved. It is the same for all attempts of one restore.
	checkpointAnnotation = "sublet.dev/restore-checkpoint"

	standstillTimeout = 2 * time.Minute
	// cleanupTimeout bounds a host write that is needed even if the request was cancelled.
	cleanupTimeout = 10 * time.Second
)

func isRestoring(tenant *v1alpha1.Tenant) bool {
	return metav1.HasAnnotation(tenant.ObjectMeta, v1alpha1.RestoringAnnotation)
}

func isUnpacking(tenant *v1alpha1.Tenant) bool {
	state := tenant.Annotations[v1alpha1.RestoringAnnotation]
	return state == unpackingInPlace || state == unpackingAnew
}

// isCreatedByRestore reports whether tenant was created by an unfinished restore, and so has never run.
func isCreatedByRestore(tenant *v1alpha1.Tenant) bool {
	state := tenant.Annotations[v1alpha1.RestoringAnnotation]
	return state == restoringAnew || state == unpackingAnew
}

// describeRestoreCommand names the command that finishes a restore in the given state.
func describeRestoreCommand(state string) string {
	switch state {
	case unpackingInPlace, unpackingAnew:
		return "'sublet restore' or 'sublet clone'"
	case undoingRestore:
		return "'sublet undo-restore'"
	default:
		return "'sublet server restore'"
	}
}

// standStill stops a tenant whose data is being replaced. The annotation outlasts a crash.
func (s *scope) standStill(ctx context.Context) error {
	if !isRestoring(s.tenant) {
		return nil
	}
	s.stop(s.tenant.Name)
	if isUnpacking(s.tenant) {
		if err := s.expire(ctx); err != nil { // Nobody may come back for the clone of a CI run that was killed.
			return err
		}
	}
	return &notReady{v1alpha1.ReasonRestoring, fmt.Sprintf("Its data is being restored (restore ID %q). If that has been interrupted, run %s again.",
		s.tenant.Annotations[restoreIDAnnotation], describeRestoreCommand(s.tenant.Annotations[v1alpha1.RestoringAnnotation]))}
}

// restoreJob is one attempt to replace a tenant's data from a backup, a snapshot or a checkpoint.
// Every step is idempotent, so a later attempt finishes an interrupted one.
type restoreJob struct {
	*Reconciler
	// existing is the Tenant that the caller has checked, or nil to create desired. If both are set, existing gets the spec of desired.
	existing, desired *v1alpha1.Tenant
	// state is the value for v1alpha1.RestoringAnnotation.
	state string
	// overwrite says that the tenant has data, which spec.protected keeps from being replaced.
	overwrite bool
	// sourceCheckpoint is the ID of the checkpoint that is being restored, if any.
	sourceCheckpoint string

	// tenant is the host's last answer.
	tenant *v1alpha1.Tenant
	// previous is the Tenant as it was before this attempt marked it.
	previous *v1alpha1.Tenant
	// savedCheckpoint is the ID of the checkpoint with the replaced data, or empty if there was no data.
	savedCheckpoint string
	// retainedVolumes has the host volumes that this attempt has retained.
	retainedVolumes []string
}

func (j *restoreJob) scope() *scope { return &scope{Reconciler: j.Reconciler, tenant: j.tenant} }

// run stops the tenant, saves its data as a checkpoint, runs the steps that replace the data, and lets the tenant start.
func (j *restoreJob) run(ctx context.Context, steps ...phase) (err error) {
	if j.tenant, err = j.writeTenant(ctx, j.Live); err != nil {
		return err
	}
	err = j.scope().runPhases(ctx, []phase{j.waitUntilStopped, j.waitUntilPodStopped, j.saveCheckpoint})
	if err != nil && j.previous != nil && !isRestoring(j.previous) {
		abortErr := j.abort(ctx)
		if abortErr == nil {
			return fmt.Errorf("nothing was changed, since %w", err)
		}
		err = errors.Join(err, abortErr)
	}
	for _, step := range append(steps, j.unmarkTenant) {
		if err == nil {
			err = j.scope().runPhases(ctx, []phase{j.refreshTenant, step})
		}
	}
	if err == nil {
		return nil
	}
	alternative := "it is deleted"
	if j.savedCheckpoint != "" {
		alternative = j.formatUndoCommand() + " brings back what it had"
	}
	return fmt.Errorf("%w; tenant %q stays stopped until the command is run again, or %s", err, j.tenant.Name, alternative)
}

// checkTarget returns why this job may not replace the data of tenant.
func (j *restoreJob) checkTarget(tenant *v1alpha1.Tenant) error {
	unfinishedCommand := describeRestoreCommand(tenant.Annotations[v1alpha1.RestoringAnnotation])
	switch {
	case isDoomed(tenant):
		return fmt.Errorf("tenant %q is being deleted", tenant.Name)
	case !isRestoring(tenant) && j.overwrite && tenant.Spec.Protected:
		return fmt.Errorf("tenant %q is protected; set spec.protected to false to overwrite it", tenant.Name)
	case isRestoring(tenant) && j.state != undoingRestore && unfinishedCommand != describeRestoreCommand(j.state):
		return fmt.Errorf("tenant %q has an unfinished restore; run %s again first", tenant.Name, unfinishedCommand)
	}
	return nil
}

// writeTenant creates or updates the Tenant, marked as being restored by this attempt.
func (j *restoreJob) writeTenant(ctx context.Context, to client.Client) (*v1alpha1.Tenant, error) {
	if j.existing == nil {
		tenant := j.desired.DeepCopy()
		tenant.Finalizers = []string{v1alpha1.Finalizer}
		removeRestoreAnnotations(tenant)
		j.markTenant(tenant)
		return tenant, to.Create(ctx, tenant)
	}
	return j.updateTenant(ctx, to, j.existing, func(tenant *v1alpha1.Tenant) error {
		if err := j.checkTarget(tenant); err != nil {
			return err
		}
		if err := j.checkTTL(tenant); err != nil {
			return err
		}
		j.previous = tenant.DeepCopy()
		if j.desired != nil {
			j.desired.Spec.DeepCopyInto(&tenant.Spec)
		}
		j.markTenant(tenant)
		return nil
	})
}

// checkTTL rejects a new spec.ttl that would delete the existing tenant at once, since it counts from that Tenant's creation.
func (j *restoreJob) checkTTL(tenant *v1alpha1.Tenant) error {
	if j.desired == nil || j.desired.Spec.TTL == nil || ptr.Equal(j.desired.Spec.TTL, tenant.Spec.TTL) {
		return nil
	}
	if age := j.Clock.Since(tenant.CreationTimestamp.Time); age >= j.desired.Spec.TTL.Duration {
		return fmt.Errorf("spec.ttl %s would delete tenant %q, which was created %s ago; pass -f with a Tenant that has a longer spec.ttl or none",
			j.desired.Spec.TTL.Duration, tenant.Name, age.Round(time.Second))
	}
	return nil
}

func (j *restoreJob) markTenant(tenant *v1alpha1.Tenant) {
	if !isRestoring(tenant) || tenant.Annotations[checkpointAnnotation] == "" {
		metav1.SetMetaDataAnnotation(&tenant.ObjectMeta, checkpointAnnotation, j.Clock.Now().UTC().Format("20060102-150405-")+rand.String(4))
	}
	if !isCreatedByRestore(tenant) {
		metav1.SetMetaDataAnnotation(&tenant.ObjectMeta, v1alpha1.RestoringAnnotation, j.state)
	}
	metav1.SetMetaDataAnnotation(&tenant.ObjectMeta, restoreIDAnnotation, rand.String(10))
}

func removeRestoreAnnotations(tenant *v1alpha1.Tenant) {
	for _, key := range []string{v1alpha1.RestoringAnnotation, restoreIDAnnotation, checkpointAnnotation} {
		delete(tenant.Annotations, key)
	}
}

// updateTenant applies edit to the present version of target, and never to another Tenant of that name.
func (j *restoreJob) updateTenant(ctx context.Context, to client.Client, target *v1alpha1.Tenant, edit func(*v1alpha1.Tenant) error) (tenant *v1alpha1.Tenant, _ error) {
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if tenant, err = j.getLiveTenant(ctx, target); err != nil {
			return err
		}
		if err := edit(tenant); err != nil {
			return err
		}
		return to.Update(ctx, tenant)
	})
	return tenant, err
}

// getLiveTenant reads the present version of tenant, and fails if that is being deleted or has been replaced.
func (r *Reconciler) getLiveTenant(ctx context.Context, tenant *v1alpha1.Tenant) (*v1alpha1.Tenant, error) {
	live := &v1alpha1.Tenant{}
	if err := r.Live.Get(ctx, client.ObjectKeyFromObject(tenant), live); err != nil {
		return nil, err
	}
	if live.UID != tenant.UID || isDoomed(live) {
		return nil, fmt.Errorf("tenant %q is being deleted", tenant.Name)
	}
	return live, nil
}

// checkRestoreID fails once another attempt has taken over, as after a change of leader.
func (j *restoreJob) checkRestoreID(live *v1alpha1.Tenant) error {
	if !isRestoring(live) || live.Annotations[restoreIDAnnotation] != j.tenant.Annotations[restoreIDAnnotation] {
		return fmt.Errorf("another restore of tenant %q has superseded this one", live.Name)
	}
	return nil
}

func (j *restoreJob) refreshTenant(ctx context.Context) error {
	live, err := j.getLiveTenant(ctx, j.tenant)
	if err != nil {
		return err
	}
	if err := j.checkRestoreID(live); err != nil {
		return err
	}
	*j.tenant = *live
	return nil
}

func (j *restoreJob) unmarkTenant(ctx context.Context) error {
	_, err := j.updateTenant(ctx, j.Live, j.tenant, func(tenant *v1alpha1.Tenant) error {
		err := j.checkRestoreID(tenant)
		removeRestoreAnnotations(tenant)
		return err
	})
	return err
}

// abort lets a tenant whose data is untouched start again, with its previous spec.
func (j *restoreJob) abort(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_, err := j.updateTenant(ctx, j.Live, j.tenant, func(tenant *v1alpha1.Tenant) error {
		err := j.checkRestoreID(tenant)
		removeRestoreAnnotations(tenant)
		if j.desired != nil {
			tenant.Spec = j.previous.Spec
		}
		return err
	})
	return err
}

// waitUntilStopped waits for the reconciler to echo this attempt's ID. The reason alone may be left from the last restore.
func (j *restoreJob) waitUntilStopped(ctx context.Context) error {
	return j.waitForTenant(ctx, j.tenant, standstillTimeout, func(live *v1alpha1.Tenant) bool {
		ready := getCondition(live, v1alpha1.ConditionReady)
		return ready.Reason == v1alpha1.ReasonRestoring && strings.Contains(ready.Message, j.tenant.Annotations[restoreIDAnnotation])
	})
}

// waitUntilResumed lets the caller interpret the Ready condition as that of the restored tenant.
func (j *restoreJob) waitUntilResumed(ctx context.Context) error {
	return j.waitForTenant(ctx, j.tenant, standstillTimeout, func(live *v1alpha1.Tenant) bool {
		return !strings.Contains(getCondition(live, v1alpha1.ConditionReady).Message, j.tenant.Annotations[restoreIDAnnotation])
	})
}

// waitUntilPodStopped waits until a Dedicated tenant's pod has applied the orders that stop the tenant.
// Until then the pod accepts writes from the tenant's workloads, and syncs them to the host.
func (j *restoreJob) waitUntilPodStopped(ctx context.Context) error {
	if !j.delegates(j.tenant) || isCreatedByRestore(j.tenant) {
		return nil
	}
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, podWait, true, func(ctx context.Context) (bool, error) {
		orders, secret, err := ReadOrders(ctx, j.Live, j.tenant.HostNamespaceName())
		if err != nil {
			return false, err
		}
		reported, err := j.scope().readReport(ctx, j.Live)
		return isRestoring(&orders.Tenant) && reported.Orders == secret.ResourceVersion, err
	})
	if err != nil {
		return fmt.Errorf("waiting for the control plane pod in namespace %q to stop the tenant: %w", j.tenant.HostNamespaceName(), err)
	}
	return nil
}

// getCondition returns an empty condition if tenant has none of that type.
func getCondition(tenant *v1alpha1.Tenant, conditionType string) metav1.Condition {
	return ptr.Deref(meta.FindStatusCondition(tenant.Status.Conditions, conditionType), metav1.Condition{})
}

// waitForTenant polls tenant until isDone accepts it.
func (r *Reconciler) waitForTenant(ctx context.Context, tenant *v1alpha1.Tenant, timeout time.Duration, isDone func(*v1alpha1.Tenant) bool) error {
	var message string
	err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, timeout, true, func(ctx context.Context) (bool, error) {
		live, err := r.getLiveTenant(ctx, tenant)
		if err != nil {
			return false, err
		}
		message = getCondition(live, v1alpha1.ConditionReady).Message
		return isDone(live), nil
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("timeout after %s waiting for Tenant %q to be reconciled: %s", timeout, tenant.Name, message)
	}
	return err
}

func (j *restoreJob) formatUndoCommand() string {
	return fmt.Sprintf("'sublet undo-restore %s %s'", j.tenant.Name, j.savedCheckpoint)
}

// describeRecovery tells the user how to get back what the job has replaced.
func (j *restoreJob) describeRecovery() (sentences []string) {
	if len(j.retainedVolumes) > 0 {
		sentences = append(sentences, "These volumes of replaced claims now have the reclaim policy Retain: "+strings.Join(j.retainedVolumes, ", ")+".")
	}
	if j.savedCheckpoint != "" {
		sentences = append(sentences, "What was replaced is kept; "+j.formatUndoCommand()+" brings it back.")
	}
	return sentences
}
