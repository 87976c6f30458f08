package syncer

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// To the tenant's own volume binder, Sublet is an external provisioner.
func (t *Tenant) addClaims() {
	informer := t.core.PersistentVolumeClaims().Informer()
	claims := addCopies(t, informer, copies[*corev1.PersistentVolumeClaim]{
		copyOf: t.claimCopy,
		update: func(have, want *corev1.PersistentVolumeClaim) {
			if have.Status.Phase == corev1.ClaimBound { // Only then may it change.
				have.Spec.Resources = want.Spec.Resources
			}
		},
		pull: t.pullClaim,
	})
	claims.protectData(recovery[*corev1.PersistentVolumeClaim]{kind: getClaimKind(), informer: informer, recreate: t.recreateClaim, removeOutdated: t.removeOutdatedClaim})
	t.needs[translate.KindClaim] = claims
}

// claimCopy keeps a host claim for as long as the tenant's exists, whatever the
// admin has taken back since: it holds data.
func (t *Tenant) claimCopy(ctx context.Context, claim, have *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	if have != nil && translate.OriginUID(have) == claim.UID {
		if err := t.releaseWrongVolume(ctx, claim, have); err != nil {
			return nil, err
		}
		return t.newClaimCopy(claim)
	}
	if !t.translator().Syncs(v1alpha1.SyncClaims) || claim.DeletionTimestamp != nil {
		return nil, nil
	}
	if claim.Spec.VolumeName != "" {
		if reserved, err := t.reserveRetained(ctx, claim); err != nil || !reserved {
			return nil, err
		}
	} else if class := ptr.Deref(claim.Spec.StorageClassName, ""); !t.classes.storage.allows(ctx, class) {
		t.warn(ctx, claim, "NoHostStorage", fmt.Sprintf("Pods cannot mount this claim: the host's admin has not given this cluster the StorageClass %q.", class))
		return nil, nil
	} else if err := t.waitForBinder(claim); err != nil {
		return nil, err
	}
	return t.newClaimCopy(claim)
}

func (t *Tenant) newClaimCopy(claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	host, err := t.translator().Claim(claim)
	return host, refusal(err)
}

func (t *Tenant) pullClaim(ctx context.Context, claim, host *corev1.PersistentVolumeClaim) error {
	if host.Spec.VolumeName != "" {
		t.queue.add(volumeSync{t}, cache.ObjectName{Name: host.Spec.VolumeName})
	}
	status := translate.ClaimStatus(claim, host)
	if equality.Semantic.DeepEqual(claim.Status, status) {
		return nil
	}
	claim = claim.DeepCopy()
	claim.Status = status
	_, err := t.client().CoreV1().PersistentVolumeClaims(claim.Namespace).UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}
