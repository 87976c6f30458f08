package syncer

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/apis/core"
	coreconversion "k8s.io/kubernetes/pkg/apis/core/v1"
)

// allowsCachedImages reports whether a host pod on nodeName, which may be empty, can keep its pull policies.
func (t *Tenant) allowsCachedImages(ctx context.Context, nodeName string) bool {
	if t.standIns.makesUp(&corev1.Node{}) {
		// The host's nodes cannot be read, so its API server's version stands for theirs.
		node := corev1.Node{Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: t.standIns.hostVersion}}}
		return t.translator().AllowsCachedImages("", []corev1.Node{node})
	}
	return t.translator().AllowsCachedImages(nodeName, t.hostNodes(ctx))
}

// authorizeImagePulls edits the host pod that is about to be written, so that a kubelet that does not verify pull
// credentials starts no new container from its cache. old is the stored host pod, or nil for a create.
func (t *Tenant) authorizeImagePulls(ctx context.Context, host, old *corev1.Pod) {
	if !t.allowsCachedImages(ctx, host.Spec.NodeName) {
		t.translator().ForceImagePulls(host, old)
	}
}

// checkImageChanges denies a pod update whose new image the kubelet would start from its cache without authorization.
func (t *Tenant) checkImageChanges(ctx context.Context, a admission.Attributes) error {
	internal, isPod := a.GetObject().(*core.Pod)
	oldInternal, isUpdate := a.GetOldObject().(*core.Pod)
	if !isPod || !isUpdate || a.GetSubresource() != "" {
		return nil
	}
	hasSameImage := func(container, old core.Container) bool { return container.Image == old.Image }
	if slices.EqualFunc(internal.Spec.Containers, oldInternal.Spec.Containers, hasSameImage) && slices.EqualFunc(internal.Spec.InitContainers, oldInternal.Spec.InitContainers, hasSameImage) {
		return nil
	}
	host, err := t.hostPod(ctx, t.host.Live, cache.NewObjectName(a.GetNamespace(), a.GetName()))
	if err != nil || host == nil || t.allowsCachedImages(ctx, host.Spec.NodeName) {
		return err
	}
	pod, old := &corev1.Pod{}, &corev1.Pod{}
	if err := coreconversion.Convert_core_Pod_To_v1_Pod(internal.DeepCopy(), pod, nil); err != nil {
		return err
	}
	if err := coreconversion.Convert_core_Pod_To_v1_Pod(oldInternal, old, nil); err != nil {
		return err
	}
	t.translator().ForceImagePulls(pod, host) // It gives pod the host's pull policies.
	return t.translator().CheckImageChanges(pod, old)
}
