package syncer

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// VolumeEdit leaves alone what it has no value for.
type VolumeEdit struct {
	Volume string `json:"Volume"`
	// Claim is the host claim that a retained volume is reserved for.
	Claim  string                               `json:"Claim"`
	Policy corev1.PersistentVolumeReclaimPolicy `json:"Policy"`
	DryRun bool                                 `json:"DryRun"`
}

func (w warden) EditVolume(ctx context.Context, edit VolumeEdit) error {
	if w.standIns != nil {
		return refusal(errors.New("only the host's admin can change the volumes of this cluster"))
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		host, claim := &corev1.PersistentVolume{}, &corev1.PersistentVolumeClaim{}
		if err := w.host.Live.Get(ctx, client.ObjectKey{Name: edit.Volume}, host); err != nil {
			return err
		}
		ref := host.Spec.ClaimRef
		if ref == nil || ref.Namespace != w.namespace || host.Annotations[v1alpha1.TenantUIDAnnotation] != string(w.uid) &&
			(w.host.Live.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.Name}, claim) != nil || claim.UID != ref.UID) {
			return fmt.Errorf("the volume %s is not this cluster's", host.Name)
		}
		if edit.Claim != "" {
			if host.Status.Phase == corev1.VolumeBound || host.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
				return refusal(fmt.Errorf("the volume %s has not been released and retained", host.Name))
			}
			host.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: w.namespace, Name: edit.Claim}
		}
		host.Spec.PersistentVolumeReclaimPolicy = cmp.Or(edit.Policy, host.Spec.PersistentVolumeReclaimPolicy)
		metav1.SetMetaDataAnnotation(&host.ObjectMeta, v1alpha1.TenantUIDAnnotation, string(w.uid))
		if edit.DryRun {
			return w.host.Live.Update(ctx, host, client.DryRunAll)
		}
		return w.host.Live.Update(ctx, host)
	})
}
