package sandbox

import (
	"context"
	"errors"
	"net/netip"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

const podWorkers = 8

// kubelet reports on the pods of all the simulated nodes.
type kubelet struct {
	client kubernetes.Interface
	pods   cache.Indexer

	mu     sync.Mutex
	lastIP netip.Addr
}

func simulatePods(ctx context.Context, client kubernetes.Interface) error {
	informer := coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0,
		cache.Indexers{"ip": func(pod any) ([]string, error) { return []string{pod.(*corev1.Pod).Status.PodIP}, nil }},
		func(options *metav1.ListOptions) { options.FieldSelector = "spec.nodeName!=" })
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedItemBasedRateLimiter[string]())
	context.AfterFunc(ctx, queue.ShutDown)
	enqueue := func(pod any) { queue.Add(cache.MetaObjectToName(pod.(*corev1.Pod)).String()) }
	if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, pod any) { enqueue(pod) }}); err != nil {
		return err
	}
	go informer.RunWithContext(ctx)
	if !cache.WaitFor(ctx, "", informer.HasSyncedChecker()) {
		return errors.New("stopped while listing pods")
	}
	k := &kubelet{client: client, pods: informer.GetIndexer()}
	for range podWorkers {
		go func() {
			for key, closed := queue.Get(); !closed; key, closed = queue.Get() {
				if err := k.sync(ctx, key); err != nil && !apierrors.IsNotFound(err) {
					queue.AddRateLimited(key)
				} else {
					queue.Forget(key)
				}
				queue.Done(key)
			}
		}()
	}
	return nil
}

func (k *kubelet) sync(ctx context.Context, key string) error {
	item, found, err := k.pods.GetByKey(key)
	if !found {
		return err
	}
	old := item.(*corev1.Pod)
	pods := k.client.CoreV1().Pods(old.Namespace)
	if podutil.IsPodTerminal(old) {
		if old.DeletionTimestamp == nil {
			return nil
		}
		return pods.Delete(ctx, old.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &old.UID}})
	}
	pod := old.DeepCopy()
	if pod.Status.StartTime == nil {
		ip := k.nextIP().String()
		pod.Status.StartTime = new(metav1.Now().Rfc3339Copy())
		pod.Status.PodIP, pod.Status.PodIPs = ip, []corev1.PodIP{{IP: ip}}
		pod.Status.HostIP, pod.Status.HostIPs = loopback, []corev1.HostIP{{IP: loopback}}
	}
	if pretend(pod); equality.Semantic.DeepEqual(old.Status, pod.Status) {
		return nil
	}
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// nextIP goes round a range that is set aside for tests, and so leads nowhere.
func (k *kubelet) nextIP() netip.Addr {
	k.mu.Lock()
	defer k.mu.Unlock()
	addresses := netip.MustParsePrefix("198.18.0.0/15")
	for {
		if k.lastIP = k.lastIP.Next(); !addresses.Contains(k.lastIP) {
			k.lastIP = addresses.Addr().Next()
		}
		if users, _ := k.pods.IndexKeys("ip", k.lastIP.String()); len(users) == 0 {
			return k.lastIP
		}
	}
}

// pretend reports a pod as running until it is deleted, or, if it is meant to end, as having succeeded.
func pretend(pod *corev1.Pod) {
	status := &pod.Status
	running := pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && pod.DeletionTimestamp == nil
	report := func(container corev1.Container, running bool) corev1.ContainerStatus {
		result := corev1.ContainerStatus{Name: container.Name, Image: container.Image, Ready: running, Started: &running, Resources: container.Resources.DeepCopy()}
		if running {
			result.State.Running = &corev1.ContainerStateRunning{StartedAt: *status.StartTime}
		} else {
			result.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: *status.StartTime, FinishedAt: *status.StartTime}
		}
		return result
	}
	status.InitContainerStatuses, status.ContainerStatuses = nil, nil
	for _, container := range pod.Spec.InitContainers {
		status.InitContainerStatuses = append(status.InitContainerStatuses, report(container, running && container.RestartPolicy != nil))
	}
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, report(container, running))
	}
	status.Phase, status.ObservedGeneration = corev1.PodSucceeded, pod.Generation
	if running {
		status.Phase = corev1.PodRunning
	}
	ready := running
	for _, gate := range pod.Spec.ReadinessGates {
		_, condition := podutil.GetPodCondition(status, gate.ConditionType)
		ready = ready && condition != nil && condition.Status == corev1.ConditionTrue
	}
	set := func(kind corev1.PodConditionType, holds bool) {
		condition := &corev1.PodCondition{Type: kind, Status: corev1.ConditionFalse}
		if holds {
			condition.Status = corev1.ConditionTrue
		}
		podutil.UpdatePodCondition(status, condition)
	}
	set(corev1.PodScheduled, true)
	set(corev1.PodInitialized, true)
	set(corev1.ContainersReady, running)
	set(corev1.PodReady, ready)
}
