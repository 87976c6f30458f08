package syncer

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

// recreateClaim creates the tenant's claim for a host claim that the store does not know. Its labels cannot be derived from the host's.
func (t *Tenant) recreateClaim(ctx context.Context, name cache.ObjectName, host *corev1.PersistentVolumeClaim) error {
	if host.Spec.VolumeName != "" {
		// The binder looks at a claim whose volume is missing only at its next resync.
		if err := (volumeSync{t}).sync(ctx, cache.ObjectName{Name: host.Spec.VolumeName}); err != nil && !isStale(err) {
			return err
		}
		patch := fmt.Appendf(nil, `{"spec": {"claimRef": {"namespace": %q, "name": %q, "uid": null, "resourceVersion": null}}}`, name.Namespace, name.Name)
		if _, err := t.client().CoreV1().PersistentVolumes().Patch(ctx, host.Spec.VolumeName, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
			return err
		}
	}
	_, err := t.client().CoreV1().PersistentVolumeClaims(name.Namespace).Create(ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: name.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: host.Spec.AccessModes, Resources: host.Spec.Resources, VolumeMode: host.Spec.VolumeMode,
			StorageClassName: new(ptr.Deref(host.Spec.StorageClassName, "")), VolumeName: host.Spec.VolumeName,
		},
	}, metav1.CreateOptions{})
	return err
}

// removeOutdatedClaim deletes a claim that host has since replaced. Pods that use it name the host claim, so its finalizers protect nothing.
func (t *Tenant) removeOutdatedClaim(ctx context.Context, claim, host *corev1.PersistentVolumeClaim) (bool, error) {
	if claim.DeletionTimestamp == nil && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == host.Spec.VolumeName) {
		return false, nil
	}
	claims := t.client().CoreV1().PersistentVolumeClaims(claim.Namespace)
	if claim.DeletionTimestamp == nil {
		return true, claims.Delete(ctx, claim.Name, *metav1.NewPreconditionDeleteOptions(string(claim.UID)))
	}
	claim = claim.DeepCopy()
	claim.Finalizers = nil
	_, err := claims.Update(ctx, claim, metav1.UpdateOptions{})
	return true, err
}
