package quota

import (
	corev1 "k8s.io/api/core/v1"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	quotacore "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
)

// RetainedVolume is a host volume that has outlasted the claim that it was provisioned for.
type RetainedVolume struct {
	Volume *corev1.PersistentVolume
	// Claim is the tenant's claim that has taken it over, or nil.
	Claim *corev1.PersistentVolumeClaim
}

// SumRetainedUsage counts each volume as a claim of its class and capacity, less what its Claim is charged already.
func SumRetainedUsage(volumes []RetainedVolume) (total corev1.ResourceList) {
	evaluator := quotacore.NewPersistentVolumeClaimEvaluator(nil)
	for _, retained := range volumes {
		spec := &retained.Volume.Spec
		// The evaluator fails only on an object of another type.
		usage, _ := evaluator.Usage(&corev1.PersistentVolumeClaim{Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &spec.StorageClassName, Resources: corev1.VolumeResourceRequirements{Requests: spec.Capacity},
		}})
		if retained.Claim != nil {
			charged, _ := evaluator.Usage(retained.Claim)
			usage = quotav1.SubtractWithNonNegativeResult(usage, charged)
		}
		total = quotav1.Add(total, usage)
	}
	return total
}
