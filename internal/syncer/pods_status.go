package syncer

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// pull gives the tenant's pod the node and the status of its host copy.
func (t podSync) pull(ctx context.Context, pod, host *corev1.Pod, current bool) error {
	if node := t.translator().NodeName(host.Spec.NodeName); node != "" {
		if _, err := t.core.Nodes().Lister().Get(node); err != nil {
			if err := nodeSync(t).sync(ctx, cache.ObjectName{Name: node}); err != nil {
				return err
			}
		}
		if pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil {
			// The binding's event brings the pod back here for its status.
			return t.client().CoreV1().Pods(pod.Namespace).Bind(ctx, &corev1.Binding{
				ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID},
				Target:     corev1.ObjectReference{Kind: "Node", Name: node},
			}, metav1.CreateOptions{})
		}
	}
	return t.setStatus(ctx, pod, t.translator().PodStatus(pod, host, current, t.restorer(ctx, pod, host)))
}

func (t podSync) setStatus(ctx context.Context, pod *corev1.Pod, status corev1.PodStatus) error {
	if equality.Semantic.DeepEqual(pod.Status, status) {
		return nil
	}
	pod = pod.DeepCopy()
	pod.Status = status
	_, err := t.client().CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func (t podSync) reportRefusal(ctx context.Context, pod *corev1.Pod, cause error) {
	_ = t.reportUnscheduled(ctx, pod, reasonHostRefused, t.explain(ctx, pod, cause)) // The refusal is retried, and reported again.
}

// reportUnscheduled says in an Event and in the PodScheduled condition why pod has no host copy.
func (t podSync) reportUnscheduled(ctx context.Context, pod *corev1.Pod, reason, message string) error {
	t.warn(ctx, pod, reason, message)
	status := pod.Status.DeepCopy()
	podutil.UpdatePodCondition(status, &corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: reason, Message: message})
	return t.setStatus(ctx, pod, *status)
}

// passOnDeletion makes each side follow the other: a delete in the tenant, or an eviction on the host.
func (t podSync) passOnDeletion(ctx context.Context, pod, host *corev1.Pod) error {
	if pod.DeletionTimestamp != nil {
		// With no grace at all, the host would forget the pod before its containers stop.
		grace := max(ptr.Deref(pod.DeletionGracePeriodSeconds, 0), 1)
		if host.DeletionTimestamp == nil || grace < ptr.Deref(host.DeletionGracePeriodSeconds, 0) {
			return deleteCopy(ctx, t.host.Client, host, client.GracePeriodSeconds(grace))
		}
	} else if host.DeletionTimestamp != nil && !podutil.IsPodTerminal(pod) {
		return t.deletePod(ctx, pod, max(ptr.Deref(host.DeletionGracePeriodSeconds, 0), 1))
	}
	return nil
}

func (t podSync) deletePod(ctx context.Context, pod *corev1.Pod, grace int64) error {
	options := metav1.DeleteOptions{GracePeriodSeconds: &grace, Preconditions: &metav1.Preconditions{UID: &pod.UID}}
	return client.IgnoreNotFound(t.client().CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options))
}

func (t podSync) lastSeenCopy(pod *corev1.Pod) *corev1.Pod {
	item, _ := t.lastSeen.Load(cache.MetaObjectToName(pod))
	if host, ok := item.(*corev1.Pod); ok && translate.OriginUID(host) == pod.UID {
		return host
	}
	return nil
}

// finish ends a pod whose host copy is gone. It never makes another: the pod may have run.
func (t podSync) finish(ctx context.Context, pod *corev1.Pod) error {
	if podutil.IsPodTerminal(pod) {
		if pod.DeletionTimestamp == nil || ptr.Deref(pod.DeletionGracePeriodSeconds, 0) == 0 {
			return nil
		}
		return t.deletePod(ctx, pod, 0)
	}
	// The host's cache may be behind a create.
	if host, err := t.hostPod(ctx, t.host.Live, cache.MetaObjectToName(pod)); err != nil || host != nil {
		return err
	}
	status := translate.LostPodStatus(pod, metav1.NewTime(t.host.Clock.Now()))
	if last := t.lastSeenCopy(pod); last != nil && podutil.IsPodTerminal(last) {
		status = t.translator().PodStatus(pod, last, true, t.restorer(ctx, pod, last))
	}
	// Deleting first means that a crash in between leaves the pod to be finished again.
	if pod.DeletionTimestamp == nil {
		return t.deletePod(ctx, pod, 1)
	}
	return t.setStatus(ctx, pod, status)
}
