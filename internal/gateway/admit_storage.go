package gateway

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/component-helpers/storage/volume"
	storageutil "k8s.io/kubernetes/pkg/apis/storage/util"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// checkClaim keeps a claim to new volumes of the classes that the tenant has been given.
func (r *review) checkClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	old := before[corev1.PersistentVolumeClaim](r)
	if claim.Spec.VolumeName != old.Spec.VolumeName {
		return errors.New("spec.volumeName would pick among the host's volumes; a tenant with mode: Virtual can bind its retained ones again")
	}
	// The host lets a request shrink to status.capacity, and quota counts the request and status.allocatedResources.
	if r.SubResource == "status" && (!equality.Semantic.DeepEqual(claim.Status.Capacity, old.Status.Capacity) ||
		!equality.Semantic.DeepEqual(claim.Status.AllocatedResources, old.Status.AllocatedResources)) {
		return errors.New("status.capacity and status.allocatedResources are written by the host's storage controllers; change spec.resources.requests to resize the claim")
	}
	if _, err := r.Claim(claim); err != nil {
		return err
	}
	name := volume.GetPersistentVolumeClaimClass(claim)
	if r.old != nil && name == volume.GetPersistentVolumeClaimClass(old) {
		return nil
	}
	class := &storagev1.StorageClass{}
	_ = r.tenant.Client.Get(ctx, client.ObjectKey{Name: name}, class) // One that is not found is not the default.
	if name == "" || !translate.Grants(r.Spec.Classes.Storage, name, class.Annotations[storageutil.IsDefaultStorageClassAnnotation] == "true") {
		return fmt.Errorf("the host's admin has not given this cluster the StorageClass %q", name)
	}
	return nil
}
