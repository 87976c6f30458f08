package sharedlb

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

const (
	// claimKey is the label with the UID of the claim that a slice is for.
	claimKey = "sublet.dev/claim"
	perSlice = 500
)

// slimPod keeps what endpoints are made from.
func slimPod(item any) (any, error) {
	pod, ok := item.(*corev1.Pod)
	if !ok {
		return item, nil
	}
	slim := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, Labels: pod.Labels, DeletionTimestamp: pod.DeletionTimestamp},
		Spec:       corev1.PodSpec{NodeName: pod.Spec.NodeName, Containers: make([]corev1.Container, 1)},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIPs: pod.Status.PodIPs},
	}
	if ready := podutil.GetPodReadyCondition(pod.Status); ready != nil {
		slim.Status.Conditions = []corev1.PodCondition{{Type: ready.Type, Status: ready.Status}}
	}
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		slim.Spec.Containers[0].Ports = append(slim.Spec.Containers[0].Ports, container.Ports...)
	}
	return slim, nil
}

// targetOf is zero if the pod has no port of the name.
func targetOf(pod *corev1.Pod, port v1alpha1.SharedPort) int32 {
	for _, own := range pod.Spec.Containers[0].Ports {
		if port.TargetPort.Type == intstr.String && own.Name == port.TargetPort.StrVal && own.Protocol == port.Protocol {
			return own.ContainerPort
		}
	}
	return port.TargetPort.IntVal
}

// endpointSlices lead a claim's ports to its pods, which come from its own namespace and nowhere else.
func endpointSlices(m member, a *allocation, pods []corev1.Pod, zoneOf func(node string) string) map[string]*discoveryv1.EndpointSlice {
	family, byName, counts := m.service.Spec.IPFamilies[0], map[string]*discoveryv1.EndpointSlice{}, map[string]int{}
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	for _, pod := range pods {
		i := slices.IndexFunc(pod.Status.PodIPs, func(ip corev1.PodIP) bool { return strings.Contains(ip.IP, ":") == (family == corev1.IPv6Protocol) })
		// Pods may give one name to different numbers, and a slice has one set of them.
		var ports []discoveryv1.EndpointPort
		var shape string
		for _, port := range a.Ports {
			target := targetOf(&pod, port)
			if target != 0 {
				ports = append(ports, discoveryv1.EndpointPort{Name: new(portName(a.UID, port)), Protocol: &port.Protocol, Port: &target})
			}
			shape += fmt.Sprint(target, " ")
		}
		if i < 0 || len(ports) == 0 || podutil.IsPodTerminal(&pod) {
			continue
		}
		name := fmt.Sprintf("%s-%s-%.4x-%d", m.name, a.UID, sha256.Sum256([]byte(shape)), counts[shape]/perSlice)
		if counts[shape]++; byName[name] == nil {
			byName[name] = &discoveryv1.EndpointSlice{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: v1alpha1.SystemNamespace, Name: name,
					Labels:          map[string]string{discoveryv1.LabelServiceName: m.name, discoveryv1.LabelManagedBy: "sublet.dev", claimKey: string(a.UID)},
					OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: m.name, UID: m.service.UID}},
				},
				AddressType: discoveryv1.AddressType(family), Ports: ports,
			}
		}
		serving, terminating := podutil.IsPodReady(&pod), pod.DeletionTimestamp != nil
		endpoint := discoveryv1.Endpoint{
			Addresses:  []string{pod.Status.PodIPs[i].IP},
			Conditions: discoveryv1.EndpointConditions{Ready: new(serving && !terminating), Serving: &serving, Terminating: &terminating},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
			NodeName:   &pod.Spec.NodeName,
		}
		if zone := zoneOf(pod.Spec.NodeName); zone != "" {
			endpoint.Zone = &zone
		}
		byName[name].Endpoints = append(byName[name].Endpoints, endpoint)
	}
	return byName
}

// writeSlices makes the slices of a claim those in want.
func (c *Controller) writeSlices(ctx context.Context, claim types.UID, want map[string]*discoveryv1.EndpointSlice) error {
	have := &discoveryv1.EndpointSliceList{}
	if err := c.cache.List(ctx, have, client.MatchingFields{claimKey: string(claim)}); err != nil {
		return err
	}
	var errs error
	for _, slice := range have.Items {
		next := want[slice.Name]
		if delete(want, slice.Name); next == nil {
			errs = errors.Join(errs, client.IgnoreNotFound(c.live.Delete(ctx, &slice)))
		} else if !equality.Semantic.DeepEqual(slice.Endpoints, next.Endpoints) || !equality.Semantic.DeepEqual(slice.Ports, next.Ports) || !equality.Semantic.DeepEqual(slice.OwnerReferences, next.OwnerReferences) {
			errs = errors.Join(errs, c.live.Update(ctx, next))
		}
	}
	for _, slice := range want {
		errs = errors.Join(errs, client.IgnoreAlreadyExists(c.live.Create(ctx, slice))) // Its event brings the claim back here.
	}
	return errs
}
