package quota

import (
	"cmp"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// Two upstream controllers allocate memory by a number in the spec before they create any pod, so no pod quota
// bounds them. The StatefulSet controller builds every replica's pod on each sync, and the DaemonSet controller
// allocates a slice of maxSurge or maxUnavailable elements. The other workload controllers work in bounded batches.
const (
	// defaultStatefulSetReplicas is the CRD's default. It applies to a spec written by a release without the field.
	defaultStatefulSetReplicas = 2000
	// replicaUnitBytes is the template size that counts as one replica.
	replicaUnitBytes = 8 << 10
	// maxRollingUpdateNodes is far above the node count of any cluster, so no larger value has another effect.
	maxRollingUpdateNodes = 100_000
)

// CheckWorkload returns an error if object is a StatefulSet or DaemonSet for which the controller would allocate more
// memory than limits allow. old is the stored object, or nil. An update that needs no more memory than old passes,
// so that an object above the limit can be scaled down and deleted.
func CheckWorkload(object, old runtime.Object, limits v1alpha1.Limits) error {
	switch object := object.(type) {
	case *appsv1.StatefulSet:
		if old, ok := old.(*appsv1.StatefulSet); ok && getReplicaUnits(object) <= getReplicaUnits(old) {
			return nil
		}
		return CheckReplicas(getReplicas(object), getTemplateBytes(object), limits)
	case *appsv1.DaemonSet:
		nodeCount := getRollingUpdateNodes(object)
		if old, ok := old.(*appsv1.DaemonSet); nodeCount <= maxRollingUpdateNodes || ok && nodeCount <= getRollingUpdateNodes(old) {
			return nil
		}
		return fmt.Errorf("spec.updateStrategy.rollingUpdate: maxSurge or maxUnavailable is %d, above the maximum of %d; use 100%% for all nodes", nodeCount, maxRollingUpdateNodes)
	}
	return nil
}

// CheckScale is CheckWorkload for an update of the scale subresource of set from oldReplicas to replicas.
func CheckScale(set *appsv1.StatefulSet, replicas, oldReplicas int32, limits v1alpha1.Limits) error {
	if replicas <= oldReplicas {
		return nil
	}
	return CheckReplicas(replicas, getTemplateBytes(set), limits)
}

// CheckReplicas returns an error if replicas pods, each built from templateBytes, exceed limits.StatefulSetReplicas.
func CheckReplicas(replicas int32, templateBytes int, limits v1alpha1.Limits) error {
	limit, weight := int64(cmp.Or(limits.StatefulSetReplicas, defaultStatefulSetReplicas)), getReplicaWeight(templateBytes)
	if units := int64(replicas) * weight; units > limit {
		return fmt.Errorf("spec.replicas is %d, above the maximum of %d for a StatefulSet whose templates have %d bytes; scale it down, or ask the host's admin to raise spec.limits.statefulSetReplicas from %d to %d",
			replicas, limit/weight, templateBytes, limit, units)
	}
	return nil
}

func getReplicas(set *appsv1.StatefulSet) int32 { return ptr.Deref(set.Spec.Replicas, 1) }

func getReplicaWeight(templateBytes int) int64 { return int64(templateBytes/replicaUnitBytes) + 1 }

func getReplicaUnits(set *appsv1.StatefulSet) int64 {
	return int64(getReplicas(set)) * getReplicaWeight(getTemplateBytes(set))
}

func getTemplateBytes(set *appsv1.StatefulSet) int {
	size := set.Spec.Template.Size()
	for i := range set.Spec.VolumeClaimTemplates {
		size += set.Spec.VolumeClaimTemplates[i].Size()
	}
	return size
}

// getRollingUpdateNodes ignores percentages, which validation limits to 100%.
func getRollingUpdateNodes(set *appsv1.DaemonSet) (nodeCount int32) {
	update := ptr.Deref(set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
	for _, value := range []*intstr.IntOrString{update.MaxSurge, update.MaxUnavailable} {
		if value != nil && value.Type == intstr.Int {
			nodeCount = max(nodeCount, value.IntVal)
		}
	}
	return nodeCount
}
