package translate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
)

// conditionTaints starts the keys that tell of a node's state, as opposed to whom it is for.
const conditionTaints = "node.kubernetes.io/"

func (t *Tenant) mayTolerate(key string) bool {
	allowed := t.Spec.Placement.TolerableTaints
	return strings.HasPrefix(key, conditionTaints) || slices.Contains(allowed, "*") || key != "" && slices.Contains(allowed, key)
}

// limitTolerations keeps the pod off nodes that the admin has set aside, such as the
// control plane and other tenants' pools. Charts often tolerate everything, so it refuses nothing.
func limitTolerations(s *podScope) { s.host.Spec.Tolerations = s.filterTolerations(&s.host.Spec) }

// filterTolerations returns the tolerations of spec that the tenant may use.
func (t *Tenant) filterTolerations(spec *corev1.PodSpec) (kept []corev1.Toleration) {
	// GPU nodes are tainted with the name of the resource. Only a positive quantity limits the pod to nodes that have it.
	var devices []string
	for container := range podutil.ContainerIter(spec, podutil.InitContainers|podutil.Containers) {
		for name, quantity := range container.Resources.Limits {
			if corehelper.IsExtendedResourceName(name) && quantity.Sign() > 0 {
				devices = append(devices, string(name))
			}
		}
	}
	slices.Sort(devices)
	devices = slices.Compact(devices)
	for _, toleration := range spec.Tolerations {
		switch {
		case t.mayTolerate(toleration.Key) || slices.Contains(devices, toleration.Key):
			kept = append(kept, toleration)
		case toleration.Key == "":
			for _, toleration.Key = range slices.Concat(devices, t.Spec.Placement.TolerableTaints, []string{
				corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable,
				corev1.TaintNodeMemoryPressure, corev1.TaintNodeDiskPressure, corev1.TaintNodePIDPressure,
			}) {
				kept = append(kept, toleration)
			}
		}
	}
	return kept
}

// removeZeroExtendedResources is for hosts with the ExtendedResourceToleration admission plugin, such as GKE and EKS.
// It adds a toleration for every extended resource that a pod names, whatever the quantity.
// It follows stampMutableFields, so that a running pod that has such resources is not resized.
func removeZeroExtendedResources(s *podScope) {
	isZero := func(name corev1.ResourceName, quantity resource.Quantity) bool {
		return corehelper.IsExtendedResourceName(name) && quantity.IsZero()
	}
	eachContainer(&s.host.Spec, func(container *corev1.Container) {
		maps.DeleteFunc(container.Resources.Requests, isZero)
		maps.DeleteFunc(container.Resources.Limits, isZero)
	})
}

// CheckNode denies a pod with tolerations that is bound to node without the host's scheduler. A kubelet ignores
// NoSchedule taints, and also requests for extended resources that its node does not have.
func (t *Tenant) CheckNode(node *corev1.Node, tolerations []corev1.Toleration) error {
	isBlocking := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
	_, isUntolerated := schedulinghelper.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, tolerations, isBlocking, false)
	if isUntolerated || !t.MayUse(node) {
		return fmt.Errorf("the node %s has a taint that the pod does not, or may not, tolerate; the host's admin can allow tolerations in spec.placement.tolerableTaints", t.NodeName(node.Name))
	}
	return nil
}

// checkBinding applies CheckNode to a pod that the tenant's own scheduler, or the tenant, has bound to one of nodes.
// It ignores the taints for node conditions, which any pod may tolerate, and which come and go after a binding.
func (t *Tenant) checkBinding(spec *corev1.PodSpec, nodes []corev1.Node) error {
	index := slices.IndexFunc(nodes, func(node corev1.Node) bool {
		return node.Name == spec.NodeName || t.NodeName(node.Name) == spec.NodeName
	})
	if index < 0 {
		return nil
	}
	node := nodes[index]
	node.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, conditionTaints) })
	return t.CheckNode(&node, append(t.filterTolerations(spec), t.Spec.Placement.Tolerations...))
}

// MayUse reports whether any pod of the tenant's could get past a node's taints.
func (t *Tenant) MayUse(node *corev1.Node) bool {
	return !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		_, isDevice := node.Status.Capacity[corev1.ResourceName(taint.Key)]
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !isDevice && !t.mayTolerate(taint.Key) && !t.isPoolTaint(taint)
	})
}

func (t *Tenant) isPoolTaint(taint corev1.Taint) bool {
	return slices.ContainsFunc(t.Spec.Placement.Tolerations, func(toleration corev1.Toleration) bool {
		return toleration.ToleratesTaint(klog.Logger{}, &taint, false)
	})
}
