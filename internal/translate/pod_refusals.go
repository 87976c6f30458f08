package translate

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// refuse names the fields that would refer to the host's own objects, or use the
// node's credentials, if they were copied.
func (t *Tenant) refuse(pod *corev1.Pod, around Surroundings) error {
	var errs field.ErrorList
	refuse := func(set bool, path *field.Path, why string) {
		if set {
			errs = append(errs, field.Forbidden(path, why))
		}
	}
	const unsupported = "not supported in a tenant"
	spec, path := &pod.Spec, field.NewPath("spec")
	refuse(spec.RuntimeClassName != nil && !around.HostRuntimeClass && !t.Spec.Classes.OwnRuntimes,
		path.Child("runtimeClassName"), "the host's admin has not given this cluster that RuntimeClass")
	refuse(spec.SchedulingGroup != nil, path.Child("schedulingGroup"), unsupported)
	refuse(len(spec.EvictionResponders) > 0, path.Child("evictionResponders"), unsupported)
	if t.OwnScheduler() && spec.NodeName != "" {
		if err := t.checkBinding(spec, around.Nodes()); err != nil {
			errs = append(errs, field.Forbidden(path.Child("nodeName"), err.Error()))
		}
	}
	if err := t.checkDeviceResources(spec, around.DeviceClasses); err != nil {
		errs = append(errs, field.Forbidden(path, err.Error()))
	}
	for i, volume := range spec.Volumes {
		path, other := path.Child("volumes").Index(i), volume.VolumeSource
		refuse((other.PersistentVolumeClaim != nil || other.Ephemeral != nil) && !t.Syncs(v1alpha1.SyncClaims), path, "the host's admin has not given this cluster storage")
		other.ConfigMap, other.Secret, other.Projected, other.DownwardAPI, other.PersistentVolumeClaim, other.Ephemeral = nil, nil, nil, nil, nil, nil
		other.EmptyDir, other.Image, other.HostPath = nil, nil, nil
		if t.Spec.Isolation.PodSecurity == "privileged" {
			other.CSI, other.NFS = nil, nil
		}
		refuse(other != corev1.VolumeSource{}, path, "this kind of volume would be mounted with the node's own access; use a PersistentVolumeClaim")
	}
	return errs.ToAggregate()
}
