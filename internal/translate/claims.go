package translate

import (
	"errors"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

// Provisioner is the driver of the volumes that stand, in a tenant, for the host's.
const Provisioner = "sublet.dev"

// Claim is the host copy of a claim, whose class and volume the caller has checked.
func (t *Tenant) Claim(claim *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	host := &corev1.PersistentVolumeClaim{ObjectMeta: t.Meta(claim), Spec: *claim.Spec.DeepCopy()}
	spec := &host.Spec
	if spec.Selector != nil || ptr.Deref(spec.VolumeAttributesClassName, "") != "" {
		return nil, errors.New("spec.selector and spec.volumeAttributesClassName would pick among the host's own objects")
	}
	spec.DataSource = nil // The API keeps it equal to the other.
	if source := spec.DataSourceRef; source != nil {
		kind := ptr.Deref(source.APIGroup, "") + "/" + source.Kind
		if source.Namespace != nil || kind != "/PersistentVolumeClaim" && kind != snapshotv1.GroupName+"/VolumeSnapshot" {
			return nil, errors.New("the data source must be a claim or a VolumeSnapshot in the same namespace")
		}
		source.Name = Name(claim.Namespace, source.Name)
	}
	if node := claim.Annotations[volume.AnnSelectedNode]; node != "" && t.OwnScheduler() {
		host.Annotations[volume.AnnSelectedNode] = node
	}
	return host, nil
}

// ClaimStatus gives a bound claim the size that its host copy has reached. The tenant's binder owns the rest.
func ClaimStatus(claim, host *corev1.PersistentVolumeClaim) corev1.PersistentVolumeClaimStatus {
	status := *claim.Status.DeepCopy()
	if status.Phase == corev1.ClaimBound && host.Status.Phase == corev1.ClaimBound {
		status.Capacity = host.Status.Capacity
		status.AllocatedResources, status.AllocatedResourceStatuses = host.Status.AllocatedResources, host.Status.AllocatedResourceStatuses
	}
	return status
}

// Volume stands for a host volume in the tenant. It says nothing of where the data lies.
func (t *Tenant) Volume(host *corev1.PersistentVolume) *corev1.PersistentVolume {
	spec := host.Spec.DeepCopy()
	if t.Spec.Nodes.Obfuscate {
		spec.NodeAffinity = nil
	}
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: host.Name, Annotations: map[string]string{volume.AnnDynamicallyProvisioned: Provisioner}},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: Provisioner, VolumeHandle: host.Name}},
			Capacity:                      spec.Capacity,
			AccessModes:                   spec.AccessModes,
			VolumeMode:                    spec.VolumeMode,
			StorageClassName:              spec.StorageClassName,
			PersistentVolumeReclaimPolicy: spec.PersistentVolumeReclaimPolicy,
			NodeAffinity:                  spec.NodeAffinity,
		},
	}
}

// IsStandIn reports whether a tenant's volume claims to stand for one of the host's.
func IsStandIn(volume *corev1.PersistentVolume) bool {
	return volume.Spec.CSI != nil && volume.Spec.CSI.Driver == Provisioner
}
