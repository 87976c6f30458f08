package tenant

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

const (
	// clearTimeout is for the pods of a tenant that is being overwritten.
	clearTimeout = 10 * time.Minute
	// fillingKey is on a host claim that a restore has created, until the syncer takes it over. It has the restore's checkpoint ID.
	fillingKey = "sublet.dev/filling"
)

// isPartiallyFilled reports whether an interrupted attempt of this restore has created the host claim, which no pod of the tenant has used.
func (j *restoreJob) isPartiallyFilled(claim client.Object) bool {
	return claim.GetAnnotations()[fillingKey] == j.tenant.Annotations[checkpointAnnotation]
}

// checkNewerSnapshots is for a Dedicated tenant that names its own image. An earlier release deletes the host's VolumeSnapshots that data lacks.
func (j *restoreJob) checkNewerSnapshots(ctx context.Context, data entries) error {
	if j.existing == nil || !j.delegates(j.existing) || j.existing.Spec.Dedicated.Image == "" || len(j.existing.Spec.Classes.Snapshot) == 0 {
		return nil
	}
	newer := &snapshotv1.VolumeSnapshotList{}
	if err := j.Live.List(ctx, newer, client.InNamespace(j.existing.HostNamespaceName()), client.HasLabels{translate.NameKey}); err != nil && !meta.IsNoMatchError(err) {
		return err
	}
	err := data(func(key string, value []byte) error {
		if !strings.HasPrefix(key, "custom/volumesnapshots."+snapshotv1.GroupName+"/") {
			return nil
		}
		var restored metav1.PartialObjectMetadata
		err := json.Unmarshal(value, &restored)
		newer.Items = slices.DeleteFunc(newer.Items, func(host snapshotv1.VolumeSnapshot) bool { return translate.OriginUID(&host) == restored.UID })
		return err
	})
	if err != nil || len(newer.Items) == 0 {
		return err
	}
	return fmt.Errorf("the VolumeSnapshot %s is newer than the restored data, and the release in spec.dedicated.image may delete it; unset spec.dedicated.image, or delete that VolumeSnapshot",
		translate.Origin(&newer.Items[0]))
}

// deleteHostObjects deletes the objects of one kind in the host namespace that have label and that keep, if set, does not accept.
// It returns once they, and those that were terminating already, are gone. A claim's volume is retained first.
func (j *restoreJob) deleteHostObjects(ctx context.Context, emptyList client.ObjectList, label string, keep func(client.Object) bool) error {
	var remaining string
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, clearTimeout, true, func(ctx context.Context) (bool, error) {
		list := emptyList.DeepCopyObject().(client.ObjectList)
		if err := j.Live.List(ctx, list, client.InNamespace(j.tenant.HostNamespaceName()), client.HasLabels{label}); err != nil {
			return false, err
		}
		remaining = ""
		err := meta.EachListItem(list, func(item runtime.Object) error {
			host := item.(client.Object)
			claim, isClaim := host.(*corev1.PersistentVolumeClaim)
			// A terminating claim that is kept can be held by a pod that is kept, so nothing waits for it.
			if keep != nil && (host.GetDeletionTimestamp() == nil || isClaim) && keep(host) {
				return nil
			}
			remaining = host.GetName()
			preconditions := client.Preconditions{UID: new(host.GetUID())}
			var err error
			if isClaim {
				preconditions.ResourceVersion = &claim.ResourceVersion // It may be bound after this check.
				err = j.retainVolume(ctx, claim)
			}
			if err == nil && host.GetDeletionTimestamp() == nil {
				err = j.Live.Delete(ctx, host, preconditions)
			}
			if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
				return nil // The next list shows its present state.
			}
			return err
		})
		return remaining == "", err
	})
	if err != nil {
		return fmt.Errorf("removing %s from the host: %w", remaining, err)
	}
	return nil
}

// retainVolume lets the volume of a host claim outlast it, and marks it as the tenant's, which can then bind it again.
// The volume of a partially filled claim has only a part of the snapshot's data, and keeps its reclaim policy.
func (j *restoreJob) retainVolume(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	if claim.Spec.VolumeName == "" {
		return nil
	}
	volume := &corev1.PersistentVolume{}
	if err := j.Live.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume); err != nil {
		return client.IgnoreNotFound(err)
	}
	if volume.Spec.ClaimRef == nil || volume.Spec.ClaimRef.UID != claim.UID {
		return nil
	}
	edited := volume.DeepCopy()
	metav1.SetMetaDataAnnotation(&edited.ObjectMeta, v1alpha1.TenantUIDAnnotation, string(j.tenant.UID))
	if !j.isPartiallyFilled(claim) {
		edited.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimRetain
		if claim.DeletionTimestamp == nil && !slices.Contains(j.retainedVolumes, volume.Name) {
			j.retainedVolumes = append(j.retainedVolumes, volume.Name)
		}
	}
	return j.Live.Patch(ctx, edited, client.MergeFromWithOptions(volume, client.MergeFromWithOptimisticLock{}))
}
