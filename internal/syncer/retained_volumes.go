package syncer

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// waitForBinder fails while the tenant's binder is about to bind claim to a retained volume. The host must not provision another.
func (t *Tenant) waitForBinder(claim *corev1.PersistentVolumeClaim) error {
	volumes, _ := t.core.PersistentVolumes().Lister().List(labels.Everything()) // A lister does not fail.
	volumes = slices.DeleteFunc(volumes, func(own *corev1.PersistentVolume) bool {
		return !translate.IsStandIn(own) || !volume.CheckAccessModes(claim, own)
	})
	delayed, err := volume.IsDelayBindingMode(claim, t.informers.Storage().V1().StorageClasses().Lister())
	if err != nil {
		return err
	}
	match, err := volume.FindMatchingVolume(claim, volumes, nil, nil, delayed, true)
	if match != nil {
		return quiet{fmt.Errorf("the claim is about to be bound to volume %s", match.Name)}
	}
	return err
}

// releaseWrongVolume deletes the host claim if the tenant has bound claim to one of its retained volumes since the host claim was created.
// A volume that the host claim has got in the meantime is retained too.
func (t *Tenant) releaseWrongVolume(ctx context.Context, claim, host *corev1.PersistentVolumeClaim) error {
	if claim.Status.Phase != corev1.ClaimBound || claim.Spec.VolumeName == host.Spec.VolumeName || host.DeletionTimestamp != nil {
		return nil
	}
	expected, marked, err := t.hostVolume(ctx, claim.Spec.VolumeName)
	if err != nil || !marked || expected.Status.Phase == corev1.VolumeBound || expected.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		return err
	}
	if host.Spec.VolumeName != "" {
		if err := t.warden().EditVolume(ctx, VolumeEdit{Volume: host.Spec.VolumeName, Policy: corev1.PersistentVolumeReclaimRetain}); err != nil {
			return err
		}
		t.warn(ctx, claim, "VolumeRetained", fmt.Sprintf("The claim is bound to volume %s, which its pods mount once all of them have stopped. The volume %s that they have mounted so far is retained.",
			expected.Name, host.Spec.VolumeName))
	}
	if err := t.host.Client.Delete(ctx, host, client.Preconditions{UID: &host.UID, ResourceVersion: &host.ResourceVersion}); err != nil {
		return err
	}
	return quiet{fmt.Errorf("the host claim is being replaced by one for volume %s", expected.Name)}
}

// ListRetainedVolumes implements controlplane.Host.
func (t *Tenant) ListRetainedVolumes(ctx context.Context, pending *corev1.PersistentVolumeClaim) (retained []controlplane.RetainedVolume, _ error) {
	if t.standIns != nil {
		return nil, nil // It cannot read the host's volumes.
	}
	volumes := &corev1.PersistentVolumeList{}
	if err := t.host.Client.List(ctx, volumes, client.MatchingFields{volumeNamespaceIndex: t.namespace}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	for i := range volumes.Items {
		host := &volumes.Items[i]
		if owner := host.Annotations[v1alpha1.TenantUIDAnnotation]; owner != "" && owner != string(t.uid) {
			continue
		}
		hostClaim := &corev1.PersistentVolumeClaim{}
		if err := t.host.Client.Get(ctx, client.ObjectKey{Namespace: t.namespace, Name: host.Spec.ClaimRef.Name}, hostClaim); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		isBound := hostClaim.UID != "" && hostClaim.UID == host.Spec.ClaimRef.UID
		claim := lookup[*corev1.PersistentVolumeClaim](t.core.PersistentVolumeClaims().Informer(), translate.Origin(hostClaim))
		if !isBound || claim == nil || claim.UID != translate.OriginUID(hostClaim) {
			isBound, claim = false, t.findClaimFor(host.Name, pending)
		}
		// A volume that was provisioned for its claim counts by the claim's request, as on any cluster.
		isProvisioned := isBound && (hostClaim.Spec.VolumeName == "" || metav1.HasAnnotation(hostClaim.ObjectMeta, volume.AnnBoundByController))
		if !isProvisioned && (claim != nil || host.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain) {
			retained = append(retained, controlplane.RetainedVolume{Volume: host, Claim: claim})
		}
	}
	return retained, nil
}

// findClaimFor returns the claim, stored or pending, that the tenant is binding to a retained volume, or nil.
func (t *Tenant) findClaimFor(volumeName string, pending *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	own := lookup[*corev1.PersistentVolume](t.core.PersistentVolumes().Informer(), cache.ObjectName{Name: volumeName})
	if own == nil {
		return nil
	}
	claims := []*corev1.PersistentVolumeClaim{pending}
	if ref := own.Spec.ClaimRef; ref != nil {
		claims = append(claims, lookup[*corev1.PersistentVolumeClaim](t.core.PersistentVolumeClaims().Informer(), cache.NewObjectName(ref.Namespace, ref.Name)))
	}
	for _, claim := range claims {
		if claim == nil || claim.Spec.VolumeName != "" && claim.Spec.VolumeName != volumeName {
			continue
		}
		// A claim that the binder would not match gets a volume of its own.
		if claim.Spec.VolumeName == volumeName || volume.IsVolumeBoundToClaim(own, claim) && volume.CheckAccessModes(claim, own) &&
			!volume.CheckVolumeModeMismatches(&claim.Spec, &own.Spec) && claim.Spec.Resources.Requests.Storage().Cmp(*own.Spec.Capacity.Storage()) <= 0 {
			return claim
		}
	}
	return nil
}
