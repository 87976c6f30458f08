package syncer

import (
	"context"
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

func (t *Tenant) pod(name cache.ObjectName) *corev1.Pod {
	return lookup[*corev1.Pod](t.core.Pods().Informer(), name)
}

func (t *Tenant) hostPod(ctx context.Context, from client.Reader, name cache.ObjectName) (*corev1.Pod, error) {
	return hostCopy(ctx, t, from, name, translate.Name(name.Namespace, name.Name), &corev1.Pod{})
}

func (t *Tenant) addPods() {
	t.indexes = append(t.indexes, index{t.core.Pods().Informer(), referenceIndex, podReferences})
	t.watch(t.core.Pods().Informer(), t.podChanged)
	// Pods carry their namespace's labels on the host.
	t.watch(t.core.Namespaces().Informer(), func(before, after client.Object) {
		if before != nil && after != nil && !maps.Equal(before.GetLabels(), after.GetLabels()) {
			t.relabelPods(after.GetName())
		}
		if before == nil || after == nil {
			t.queueShown(t.translator().Sharing.Shown, either(after, before).GetName())
		}
	})
}

func (t *Tenant) podChanged(before, after client.Object) {
	pod := either(after, before).(*corev1.Pod)
	name := cache.MetaObjectToName(pod)
	t.queue.add(podSync{t}, name)
	if before != nil && before.(*corev1.Pod).Spec.NodeName != pod.Spec.NodeName {
		t.queue.add(t.tokens, name)
	}
	if before != nil && after != nil && podutil.IsPodTerminal(before.(*corev1.Pod)) == podutil.IsPodTerminal(pod) && before.GetGeneration() == pod.Generation {
		return
	}
	// The pod's own sync makes these. This is for after a restart, and for removing them.
	if before != nil || pod.Status.StartTime != nil {
		t.queue.add(t.tokens, name)
		for _, reference := range translate.References(pod) {
			t.queue.add(t.needs[reference.Kind], cache.NewObjectName(pod.Namespace, reference.Name))
		}
	}
}

func (t *Tenant) hostPodChanged(before, after client.Object) {
	host := either(after, before).(*corev1.Pod)
	name := translate.Origin(host)
	if name.Name == "" {
		return
	}
	if after == nil {
		t.lastSeen.Store(name, host)
		t.reviewNode(host.Spec.NodeName)
	}
	t.queue.add(podSync{t}, name)
	// An address that the pod has given up may go to another tenant's.
	if before == nil || after == nil || !slices.Equal(podIPs(before), podIPs(after)) {
		t.reviewSlices(slices.Concat(podIPs(host), podIPs(either(before, after)))...)
	}
}

func (t *Tenant) relabelPods(namespace string) {
	pods, _ := t.core.Pods().Lister().Pods(namespace).List(labels.Everything())
	for _, pod := range pods {
		t.queue.add(podSync{t}, cache.MetaObjectToName(pod))
	}
}

func (t *Tenant) namespaceLabels(name string) labels.Set {
	if namespace, err := t.core.Namespaces().Lister().Get(name); err == nil {
		return namespace.Labels
	}
	return nil
}

// translatePod returns a copy beside a refusal, and none beside any other error.
func (t *Tenant) translatePod(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	api, err := t.core.Services().Lister().Services(metav1.NamespaceDefault).Get("kubernetes")
	if err != nil {
		return nil, err // Without it, the kubelet would point the pod at the host's API.
	}
	services, _ := t.core.Services().Lister().Services(pod.Namespace).List(labels.Everything())
	host, err := t.translator().Pod(pod, translate.Surroundings{
		Services:        append(services, api),
		NamespaceLabels: t.namespaceLabels(pod.Namespace),
		Namespaces: func() []*corev1.Namespace {
			namespaces, _ := t.core.Namespaces().Lister().List(labels.Everything())
			return namespaces
		},
		Keys:              func(reference translate.Reference) []string { return t.keys(pod.Namespace, reference) },
		Nodes:             func() []corev1.Node { return t.hostNodes(ctx) },
		HostRuntimeClass:  t.classes.runtime.allows(ctx, ptr.Deref(pod.Spec.RuntimeClassName, "")),
		HostPriorityClass: t.classes.priority.allows(ctx, pod.Spec.PriorityClassName),
		DeviceClasses: func() []resourcev1.DeviceClass {
			classes := &resourcev1.DeviceClassList{}
			_ = t.host.Client.List(ctx, classes, client.UnsafeDisableDeepCopy) // A synced cache fails only once the server has stopped.
			return classes.Items
		},
	}.WithPolicies(pod, t.listPolicies(pod.Namespace)))
	return host, refusal(err)
}

// podSync is the tenant's scheduler and kubelet.
type podSync struct{ *Tenant }

func (t podSync) sync(ctx context.Context, name cache.ObjectName) error {
	pod := t.pod(name)
	host, err := t.hostPod(ctx, t.host.Client, name)
	switch {
	case err != nil:
		return err
	case host != nil && (pod == nil || pod.UID != translate.OriginUID(host)):
		// A successor of the same name waits until the old containers have stopped.
		if host.DeletionTimestamp != nil {
			return nil
		}
		return deleteCopy(ctx, t.host.Client, host)
	case pod == nil:
		t.lastSeen.Delete(name)
		return nil
	case host != nil:
		return t.syncBoth(ctx, pod, host)
	case pod.DeletionTimestamp != nil || pod.Status.StartTime != nil || podutil.IsPodTerminal(pod) || t.lastSeenCopy(pod) != nil:
		return t.finish(ctx, pod)
	default:
		return t.create(ctx, pod)
	}
}

func (t podSync) create(ctx context.Context, pod *corev1.Pod) error {
	ownScheduler := t.translator().OwnScheduler() || pod.Spec.SchedulerName != corev1.DefaultSchedulerName
	if len(pod.Spec.SchedulingGates) > 0 || ownScheduler && pod.Spec.NodeName == "" {
		return nil
	}
	if message := t.translator().Network.PendingMessage; message != "" {
		return t.reportUnscheduled(ctx, pod, reasonIsolationPending, message) // resyncNetwork brings the pod back.
	}
	want, err := t.translatePod(ctx, pod)
	if err == nil {
		err = t.syncNeeds(ctx, pod)
	}
	if err == nil {
		want.Spec.EphemeralContainers = nil // They can only be added later.
		t.authorizeImagePulls(ctx, want, nil)
		// The tokens' Secret is there long before a kubelet has heard of the pod.
		var tokens sync.WaitGroup
		defer tokens.Wait()
		tokens.Go(func() {
			defer utilruntime.HandleCrashWithContext(ctx)
			if name := cache.MetaObjectToName(pod); t.tokens.sync(ctx, name) != nil {
				t.queue.add(t.tokens, name)
			}
		})
		err = t.host.Client.Create(ctx, want)
	}
	if apierrors.IsAlreadyExists(err) {
		_, err = t.hostPod(ctx, t.host.Live, cache.MetaObjectToName(pod)) // If it is Sublet's, its event is on the way.
		return err
	}
	if isRefusal(err) || apierrors.IsNotFound(err) {
		t.reportRefusal(ctx, pod, err)
	}
	return err
}

// syncNeeds puts what the pod mounts on the host first, sparing it the kubelet's back-off.
func (t podSync) syncNeeds(ctx context.Context, pod *corev1.Pod) error {
	for _, reference := range translate.References(pod) {
		if err := t.needs[reference.Kind].sync(ctx, cache.NewObjectName(pod.Namespace, reference.Name)); err != nil {
			return err
		}
	}
	return nil
}

func (t podSync) syncBoth(ctx context.Context, pod, host *corev1.Pod) error {
	var sent bool
	var pushErr error
	if pod.DeletionTimestamp == nil && host.DeletionTimestamp == nil && !podutil.IsPodTerminal(host) {
		if sent, pushErr = t.push(ctx, pod, host); isRefusal(pushErr) {
			t.warn(ctx, pod, reasonHostRefused, t.explain(ctx, pod, pushErr))
		}
	}
	if err := t.passOnDeletion(ctx, pod, host); err != nil {
		return err
	}
	if err := t.pull(ctx, pod, host, !sent && pushErr == nil); err != nil {
		return err
	}
	return pushErr
}

// push sends the first change that the host copy lacks. The copy's event brings the next.
func (t podSync) push(ctx context.Context, pod, host *corev1.Pod) (sent bool, _ error) {
	want, err := t.translatePod(ctx, pod)
	if want == nil {
		return false, err
	}
	if resized := translate.ResizedPod(host, want); resized != nil {
		reverted := translate.WithoutHelperResize(resized, host)
		err := t.host.Client.SubResource("resize").Update(ctx, resized)
		if isRefusal(err) && reverted != nil {
			resized = reverted
			err = t.host.Client.SubResource("resize").Update(ctx, resized)
		}
		if err != nil {
			return false, err
		}
		host = resized // The update below records that it was sent.
	}
	if updated := translate.UpdatedPod(host, want); updated != nil {
		// Admission cannot check a change that it sees before the host pod exists.
		if err := t.translator().CheckImageChanges(updated, host); err != nil && !t.allowsCachedImages(ctx, host.Spec.NodeName) {
			return false, refusal(err)
		}
		return true, t.host.Client.Update(ctx, updated)
	}
	if debugged := translate.DebuggedPod(host, want); debugged != nil {
		t.authorizeImagePulls(ctx, debugged, host)
		if err := t.syncNeeds(ctx, pod); err != nil {
			return false, err
		}
		return true, t.host.Client.SubResource("ephemeralcontainers").Update(ctx, debugged)
	}
	if gated := translate.GatedPod(host, pod); gated != nil {
		return true, t.host.Client.Status().Update(ctx, gated)
	}
	return false, nil
}
