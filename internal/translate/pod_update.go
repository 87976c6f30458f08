package translate

import (
	"bytes"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The host's webhooks may change what Sublet sends, so a copy is current when it
// was last sent the same values, not when it holds them. These annotations hold
// the hashes of what was sent.
const (
	sentSpecKey      = "sublet.dev/sent-spec"
	sentResourcesKey = "sublet.dev/sent-resources"
)

func stampMutableFields(s *podScope) {
	spec := s.host.Spec
	mutable := corev1.PodSpec{ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds, Tolerations: spec.Tolerations}
	sized := corev1.PodSpec{Resources: spec.Resources}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		mutable.Containers = append(mutable.Containers, corev1.Container{Image: container.Image})
		sized.Containers = append(sized.Containers, corev1.Container{Resources: container.Resources, ResizePolicy: container.ResizePolicy})
	}
	s.host.Annotations[sentSpecKey], s.host.Annotations[sentResourcesKey] = hashSpec(&mutable), hashSpec(&sized)
}

// PodKind is the same for pods that differ only in the random ends of their names, and of their tokens' volumes.
func PodKind(pod *corev1.Pod) string {
	alike := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, GenerateName: pod.GenerateName, Labels: pod.Labels, Annotations: pod.Annotations},
		Spec:       pod.Spec,
	}
	encoded, _ := alike.Marshal() // Generated marshalling is ordered, and cannot fail.
	for _, volume := range pod.Spec.Volumes {
		if strings.HasPrefix(volume.Name, "kube-api-access-") {
			encoded = bytes.ReplaceAll(encoded, []byte(volume.Name), nil)
		}
	}
	return hash(string(encoded))
}

func hashSpec(spec *corev1.PodSpec) string {
	encoded, _ := spec.Marshal() // Generated marshalling is ordered, and cannot fail.
	return hash(string(encoded))
}

// ResizedPod returns host with the resources of want, or nil if it was sent them already.
func ResizedPod(host, want *corev1.Pod) *corev1.Pod {
	if host.Annotations[sentResourcesKey] == want.Annotations[sentResourcesKey] {
		return nil
	}
	host = host.DeepCopy()
	if want.Spec.Resources != nil {
		host.Spec.Resources = want.Spec.Resources
	}
	pairContainers(host, want, func(have, want *corev1.Container) {
		have.Resources.Limits = overlay(have.Resources.Limits, want.Resources.Limits)
		have.Resources.Requests = overlay(have.Resources.Requests, want.Resources.Requests)
		have.ResizePolicy = want.ResizePolicy
	})
	return host
}

// WithoutHelperResize returns resized with the resources that Sublet's init containers have in host, or nil if it has them already.
// A host before Kubernetes 1.36 rejects the resize of an init container.
func WithoutHelperResize(resized, host *corev1.Pod) *corev1.Pod {
	reverted := resized.DeepCopy()
	for index, container := range host.Spec.InitContainers {
		if IsHelperContainer(container.Name) {
			reverted.Spec.InitContainers[index] = *container.DeepCopy()
		}
	}
	if equality.Semantic.DeepEqual(reverted, resized) {
		return nil
	}
	return reverted
}

// overlay keeps what the host's LimitRange has added, which a resize may not remove.
func overlay(have, want corev1.ResourceList) corev1.ResourceList {
	if have == nil {
		return want
	}
	for name, quantity := range want {
		have[name] = quantity
	}
	return have
}

// UpdatedPod returns host with what an update can change, or nil if that is nothing.
func UpdatedPod(host, want *corev1.Pod) *corev1.Pod {
	updated := host.DeepCopy()
	MergeMeta(updated, want)
	if host.Annotations[sentSpecKey] != want.Annotations[sentSpecKey] {
		pairContainers(updated, want, func(have, want *corev1.Container) { have.Image = want.Image })
		if want.Spec.ActiveDeadlineSeconds != nil {
			updated.Spec.ActiveDeadlineSeconds = want.Spec.ActiveDeadlineSeconds
		}
		for _, toleration := range want.Spec.Tolerations {
			if i := slices.IndexFunc(updated.Spec.Tolerations, func(have corev1.Toleration) bool { return have.MatchToleration(&toleration) }); i >= 0 {
				updated.Spec.Tolerations[i] = toleration
			} else {
				updated.Spec.Tolerations = append(updated.Spec.Tolerations, toleration)
			}
		}
	}
	if equality.Semantic.DeepEqual(host, updated) {
		return nil
	}
	return updated
}

// DebuggedPod returns host with the debug containers that it lacks, or nil if it lacks none or must not start any yet.
func DebuggedPod(host, want *corev1.Pod) *corev1.Pod {
	missing := slices.DeleteFunc(slices.Clone(want.Spec.EphemeralContainers), func(container corev1.EphemeralContainer) bool {
		return slices.ContainsFunc(host.Spec.EphemeralContainers, func(have corev1.EphemeralContainer) bool { return have.Name == container.Name })
	})
	if len(missing) == 0 || IsAwaitingPolicy(host) {
		return nil
	}
	host = host.DeepCopy()
	host.Spec.EphemeralContainers = append(host.Spec.EphemeralContainers, missing...)
	return host
}

// GatedPod returns host with the conditions of pod's readiness gates, or nil if it has them.
func GatedPod(host, pod *corev1.Pod) *corev1.Pod {
	if len(pod.Spec.ReadinessGates) == 0 {
		return nil
	}
	updated := host.DeepCopy()
	for _, gate := range pod.Spec.ReadinessGates {
		isGate := func(condition corev1.PodCondition) bool { return condition.Type == gate.ConditionType }
		have, want := slices.IndexFunc(updated.Status.Conditions, isGate), slices.IndexFunc(pod.Status.Conditions, isGate)
		switch {
		case hostOwns(gate.ConditionType):
		case want >= 0 && have >= 0:
			updated.Status.Conditions[have].Status = pod.Status.Conditions[want].Status
		case want >= 0:
			updated.Status.Conditions = append(updated.Status.Conditions, corev1.PodCondition{Type: gate.ConditionType, Status: pod.Status.Conditions[want].Status})
		case have >= 0:
			updated.Status.Conditions = slices.Delete(updated.Status.Conditions, have, have+1)
		}
	}
	if equality.Semantic.DeepEqual(host.Status, updated.Status) {
		return nil
	}
	return updated
}

// pairContainers goes by name: the host's webhooks may have added containers.
func pairContainers(host, want *corev1.Pod, visit func(have, want *corev1.Container)) {
	wanted := slices.Concat(want.Spec.InitContainers, want.Spec.Containers)
	eachContainer(&host.Spec, func(have *corev1.Container) {
		if i := slices.IndexFunc(wanted, func(container corev1.Container) bool { return container.Name == have.Name }); i >= 0 {
			visit(have, &wanted[i])
		}
	})
}
