package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// RunWithoutWriters calls read, and succeeds only if no pod of the tenant could write to claims during that call.
// It first waits for terminating pods, and cancels read as soon as a writer appears.
func (c *Copier) RunWithoutWriters(ctx context.Context, claims []*corev1.PersistentVolumeClaim, read func(context.Context) error) error {
	if len(claims) == 0 {
		return read(ctx)
	}
	resourceVersion, err := c.waitForTerminatingWriters(ctx, claims)
	if err != nil {
		return err
	}
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watcher.Go(func() { cancel(c.watchForWriter(ctx, claims, resourceVersion)) })
	err = read(ctx)
	if err == nil {
		err = c.checkNoWriter(ctx, claims) // The watch can lag.
	}
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

// checkPod returns an error if pod can write to one of claims.
func checkPod(pod *corev1.Pod, claims []*corev1.PersistentVolumeClaim) error {
	if podutil.IsPodTerminal(pod) {
		return nil
	}
	for _, volume := range pod.Spec.Volumes {
		source := volume.PersistentVolumeClaim
		if source == nil || source.ReadOnly {
			continue
		}
		index := slices.IndexFunc(claims, func(claim *corev1.PersistentVolumeClaim) bool { return claim.Name == source.ClaimName })
		for container := range podutil.ContainerIter(&pod.Spec, podutil.AllContainers) {
			if index >= 0 && slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == volume.Name && !mount.ReadOnly }) {
				return fmt.Errorf("pod %s can write to the volume of %s, so a copy would be inconsistent; pass --pause to stop the tenant's pods during the copy",
					translate.Origin(pod), translate.Origin(claims[index]))
			}
		}
	}
	return nil
}

func (c *Copier) listPods(ctx context.Context) (*corev1.PodList, error) {
	pods := &corev1.PodList{}
	return pods, c.Live.List(ctx, pods, client.InNamespace(c.Tenant.HostNamespace), client.HasLabels{translate.NameKey})
}

func (c *Copier) checkNoWriter(ctx context.Context, claims []*corev1.PersistentVolumeClaim) error {
	pods, err := c.listPods(ctx)
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		if err := checkPod(&pod, claims); err != nil {
			return err
		}
	}
	return nil
}

// waitForTerminatingWriters returns the resourceVersion of a pod list with no writer. It fails on a writer that is not terminating.
func (c *Copier) waitForTerminatingWriters(ctx context.Context, claims []*corev1.PersistentVolumeClaim) (resourceVersion string, _ error) {
	var terminating string
	err := wait.PollUntilContextTimeout(ctx, pollInterval, startTimeout, true, func(ctx context.Context) (bool, error) {
		pods, err := c.listPods(ctx)
		if err != nil {
			return false, err
		}
		resourceVersion, terminating = pods.ResourceVersion, ""
		for _, pod := range pods.Items {
			if err := checkPod(&pod, claims); err != nil && pod.DeletionTimestamp == nil {
				return false, err
			} else if err != nil {
				terminating = translate.Origin(&pod).String()
			}
		}
		return terminating == "", nil
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return "", fmt.Errorf("timeout after %s waiting for pod %s to terminate", startTimeout, terminating)
	}
	return resourceVersion, err
}

// watchForWriter always returns an error: the first writer after resourceVersion, or why the watch has ended.
func (c *Copier) watchForWriter(ctx context.Context, claims []*corev1.PersistentVolumeClaim, resourceVersion string) error {
	core, err := corev1client.NewForConfig(c.Host)
	if err != nil {
		return err
	}
	pods := cache.NewFilteredListWatchFromClient(core.RESTClient(), "pods", c.Tenant.HostNamespace, func(options *metav1.ListOptions) { options.LabelSelector = translate.NameKey })
	var writerErr error
	_, err = watchtools.Until(ctx, resourceVersion, pods, func(event watch.Event) (bool, error) {
		pod, ok := event.Object.(*corev1.Pod)
		if !ok {
			return false, errors.New("the host has closed the watch")
		}
		writerErr = checkPod(pod, claims)
		return writerErr != nil, nil
	})
	if writerErr != nil {
		return writerErr
	}
	return fmt.Errorf("watching the pods in namespace %q: %w", c.Tenant.HostNamespace, err)
}
