package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelper "k8s.io/component-helpers/resource"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/translate"
)

func (r *review) surroundings(ctx context.Context, pod *corev1.Pod) (translate.Surroundings, error) {
	policies, err := r.tenant.listPolicies(ctx, r.Namespace)
	priority := &schedulingv1.PriorityClass{}
	if name := pod.Spec.PriorityClassName; name != "" {
		err = errors.Join(err, client.IgnoreNotFound(r.tenant.Client.Get(ctx, client.ObjectKey{Name: name}, priority)))
	}
	devices := &resourcev1.DeviceClassList{}
	err = errors.Join(err, r.tenant.Client.List(ctx, devices, client.UnsafeDisableDeepCopy))
	return translate.Surroundings{
		DeviceClasses:     func() []resourcev1.DeviceClass { return devices.Items },
		HostPriorityClass: priority.GlobalDefault || translate.Grants(r.Spec.Classes.Priority, priority.Name, false),
		HostRuntimeClass:  translate.Grants(r.Spec.Classes.Runtime, ptr.Deref(pod.Spec.RuntimeClassName, ""), false),
	}.WithPolicies(pod, policies), err
}

func (r *review) mutatePod(ctx context.Context, pod *corev1.Pod) error {
	around, err := r.surroundings(ctx, pod)
	if err := cmp.Or(err, r.checkLabels(pod)); err != nil {
		return err
	}
	old, _ := r.old.(*corev1.Pod)
	if pod.Namespace = r.Namespace; old == nil && !ptr.Deref(r.DryRun, false) && !r.tenant.awaitWalls(ctx, r.View.Namespace(r.Namespace)) {
		return errors.New("the namespace has no walls yet")
	}
	if old == nil && !resourcehelper.IsPodLevelResourcesSet(pod) {
		for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
			quota.FillIn(&container.Resources.Requests, &container.Resources.Limits, &r.Spec)
		}
	}
	host := r.HostPod(pod, old, around)
	if r.object = host; r.SubResource != "status" {
		return r.authorizeImagePulls(ctx, host, old)
	}
	// Endpoints, NetworkPolicies and quota go by the rest of it.
	kept := old.Status
	kept.Message, kept.Reason, kept.Conditions = host.Status.Message, host.Status.Reason, host.Status.Conditions
	_, resizing := podutil.GetPodCondition(&host.Status, corev1.PodResizePending)
	_, wasResizing := podutil.GetPodCondition(&old.Status, corev1.PodResizePending)
	if kept.Phase != host.Status.Phase || kept.PodIP != host.Status.PodIP || !slices.Equal(kept.PodIPs, host.Status.PodIPs) || !equality.Semantic.DeepEqual(resizing, wasResizing) {
		return errors.New("a pod's phase, addresses and size are for the kubelet to report; a tenant with mode: Virtual has a record of its own")
	}
	host.Status = kept
	return nil
}

// authorizeImagePulls edits pod so that a kubelet that does not verify pull credentials starts no new container from its cache. old is nil for a create.
func (r *review) authorizeImagePulls(ctx context.Context, pod, old *corev1.Pod) error {
	if old != nil && equality.Semantic.DeepEqual(pod.Spec, old.Spec) {
		return nil
	}
	nodes := &corev1.NodeList{}
	if err := r.tenant.Client.List(ctx, nodes, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing the host's nodes: %w", err)
	}
	if r.AllowsCachedImages(pod.Spec.NodeName, nodes.Items) {
		return nil
	}
	r.ForceImagePulls(pod, old)
	if old == nil {
		return nil
	}
	return r.CheckImageChanges(pod, old)
}

func (r *review) checkPod(ctx context.Context, pod *corev1.Pod) error {
	if err := translate.CheckEphemeralContainers(pod, before[corev1.Pod](r)); err != nil {
		return err
	}
	if err := r.CheckPodAnnotations(pod.Annotations, before[corev1.Pod](r).Annotations); err != nil || r.old != nil {
		return err
	}
	around, err := r.surroundings(ctx, pod)
	if err := cmp.Or(err, r.CheckPod(pod, around)); err != nil || pod.Spec.NodeName == "" {
		return err
	}
	node := &corev1.Node{}
	if err := r.tenant.Client.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, node); err != nil {
		return fmt.Errorf("the host has no node %q", pod.Spec.NodeName)
	}
	return r.CheckNode(node, pod.Spec.Tolerations)
}
