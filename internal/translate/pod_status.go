package translate

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubelettypes "k8s.io/kubernetes/pkg/kubelet/types"
)

func hostOwns(condition corev1.PodConditionType) bool {
	return kubelettypes.PodConditionByKubelet(condition)
}

// PodStatus is the status of a tenant's pod, given its host copy. current says
// that the copy has been sent all of the pod's spec.
func (t *Tenant) PodStatus(pod, host *corev1.Pod, current bool, restore func(message string) string) corev1.PodStatus {
	status := *host.Status.DeepCopy()
	if t.Spec.Nodes.Obfuscate && status.HostIP != "" {
		status.HostIP = t.nodeAddress(host.Spec.NodeName)
		status.HostIPs = []corev1.HostIP{{IP: status.HostIP}}
	}
	// The two pods count generations apart.
	generation := func(hostSeen, tenantSeen int64) int64 {
		if current && hostSeen == host.Generation {
			return pod.Generation
		}
		return tenantSeen
	}
	status.ObservedGeneration = generation(status.ObservedGeneration, pod.Status.ObservedGeneration)
	status.QOSClass = pod.Status.QOSClass // It cannot change, and the host's defaults may alter the copy's.
	status.NominatedNodeName = pod.Status.NominatedNodeName
	status.ResourceClaimStatuses, status.ExtendedResourceClaimStatus, status.NodeAllocatableResourceClaimStatuses = nil, nil, nil
	status.Message = restore(status.Message)

	status.Conditions = slices.DeleteFunc(status.Conditions, func(condition corev1.PodCondition) bool {
		return !hostOwns(condition.Type) && (condition.Type != corev1.DisruptionTarget || findCondition(pod, condition.Type).Type != "")
	})
	for i := range status.Conditions {
		condition := &status.Conditions[i]
		condition.Message = restore(condition.Message)
		condition.ObservedGeneration = generation(condition.ObservedGeneration, findCondition(pod, condition.Type).ObservedGeneration)
	}
	for _, condition := range pod.Status.Conditions {
		if !hostOwns(condition.Type) || condition.Type == corev1.PodScheduled && findCondition(host, condition.Type).Type == "" && pod.Spec.NodeName != "" {
			status.Conditions = append(status.Conditions, condition)
		}
	}

	var own []string
	eachContainer(&pod.Spec, func(container *corev1.Container) { own = append(own, container.Name) })
	keepContainers(&status, func(name string) bool { return slices.Contains(own, name) })
	for _, list := range containerStatuses(&status) {
		for _, container := range *list {
			if waiting := container.State.Waiting; waiting != nil {
				waiting.Message = restore(waiting.Message)
			}
		}
	}
	return status
}

// keepContainers also drops the mount that Sublet has added to each.
func keepContainers(status *corev1.PodStatus, keep func(name string) bool) {
	for _, list := range containerStatuses(status) {
		*list = slices.DeleteFunc(*list, func(container corev1.ContainerStatus) bool { return !keep(container.Name) })
		for i, container := range *list {
			(*list)[i].VolumeMounts = slices.DeleteFunc(container.VolumeMounts, func(mount corev1.VolumeMountStatus) bool { return mount.Name == hostsHelper })
		}
	}
}

// LostPodStatus is the status of a pod whose host copy went away before it was seen to end.
func LostPodStatus(pod *corev1.Pod, now metav1.Time) corev1.PodStatus {
	status := *pod.Status.DeepCopy()
	status.Phase = corev1.PodFailed
	for i := range status.Conditions {
		if condition := &status.Conditions[i]; condition.Type == corev1.PodReady || condition.Type == corev1.ContainersReady {
			condition.Status, condition.Reason, condition.LastTransitionTime = corev1.ConditionFalse, "PodFailed", now
		}
	}
	for _, list := range containerStatuses(&status) {
		for i := range *list {
			if container := &(*list)[i]; container.State.Terminated == nil {
				container.Ready, container.Started = false, new(false)
				container.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ExitCode: 137, Reason: "ContainerStatusUnknown", FinishedAt: now}}
			}
		}
	}
	return status
}

func containerStatuses(status *corev1.PodStatus) []*[]corev1.ContainerStatus {
	return []*[]corev1.ContainerStatus{&status.InitContainerStatuses, &status.ContainerStatuses, &status.EphemeralContainerStatuses}
}

func findCondition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// Restorer puts the tenant's names back into a message about an object's host copy.
func Restorer(object, host metav1.Object) *strings.Replacer {
	namespace := object.GetNamespace()
	pairs := []string{host.GetName(), object.GetName()}
	if host.GetUID() != "" {
		pairs = append(pairs, string(host.GetUID()), string(object.GetUID()))
	}
	if pod, ok := object.(*corev1.Pod); ok {
		for _, reference := range References(pod) {
			pairs = append(pairs, Name(namespace, reference.Name), reference.Name)
		}
	}
	return strings.NewReplacer(append(pairs, host.GetNamespace(), namespace)...)
}
