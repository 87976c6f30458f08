package volumes

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/util/retry"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

const (
	pollInterval = 100 * time.Millisecond
	// startTimeout is enough for a cloud to make a disk and a node.
	startTimeout = 10 * time.Minute
	// removeTimeout bounds the wait for a helper to give back its part of the quota.
	removeTimeout = 30 * time.Second
	// maxComplaint is how much of a script's errors is kept.
	maxComplaint = 1 << 10
)

// Copier is for one tenant's volumes.
type Copier struct {
	Host   *rest.Config
	Live   client.Client
	Tenant *translate.Tenant
}

// create allows for a new namespace that lacks its ServiceAccount, and for a quota that still counts the last helper.
func (c *Copier) create(ctx context.Context, pod *corev1.Pod) error {
	err := retry.OnError(wait.Backoff{Duration: pollInterval, Factor: 2, Steps: 7}, apierrors.IsForbidden, func() error { return c.Live.Create(ctx, pod) })
	if err != nil && strings.Contains(err.Error(), "exceeded quota") {
		return fmt.Errorf("the helper pod needs room in the tenant's quota; raise that, or pass --pause: %w", err)
	}
	return err
}

// await keeps pod up to date until done says so.
func (c *Copier) await(ctx context.Context, pod *corev1.Pod, timeout time.Duration, done func() bool) error {
	err := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, false, func(ctx context.Context) (bool, error) {
		err := c.Live.Get(ctx, client.ObjectKeyFromObject(pod), pod)
		if err == nil && podutil.IsPodTerminal(pod) {
			err = fmt.Errorf("the helper pod has ended: %s", state(pod))
		}
		return err == nil && done(), err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("the helper pod has not started in %s: %s", timeout, state(pod))
	}
	return err
}

func state(pod *corev1.Pod) string {
	said := []string{string(pod.Status.Phase), pod.Status.Message}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			said = append(said, condition.Message)
		}
	}
	for _, container := range pod.Status.ContainerStatuses {
		if waiting := container.State.Waiting; waiting != nil {
			said = append(said, waiting.Reason, waiting.Message)
		} else if ended := container.State.Terminated; ended != nil {
			said = append(said, ended.Reason, ended.Message)
		}
	}
	return strings.Join(strings.Fields(strings.Join(said, " ")), " ")
}

// with runs a helper for as long as use takes.
func (c *Copier) with(ctx context.Context, pod *corev1.Pod, use func(helper *corev1.Pod) error) error {
	if err := c.create(ctx, pod); err != nil {
		return err
	}
	defer c.remove(ctx, pod)
	if err := c.await(ctx, pod, startTimeout, func() bool { return pod.Status.Phase == corev1.PodRunning }); err != nil {
		return err
	}
	// This lasts while the other end of a copy is not ready, and ends with the server.
	held, release := io.Pipe()
	defer release.Close()
	go func(helper *corev1.Pod) { _ = c.exec(ctx, helper, "cat", held, io.Discard) }(pod.DeepCopy())
	return use(pod)
}

// remove leaves what it cannot remove to end by itself, and to the next Tidy.
func (c *Copier) remove(ctx context.Context, pods ...*corev1.Pod) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removeTimeout)
	defer cancel()
	for _, pod := range pods {
		_ = c.Live.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})
	}
	for _, pod := range pods {
		_ = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
			return false, c.Live.Get(ctx, client.ObjectKeyFromObject(pod), &corev1.Pod{})
		})
	}
}

// Tidy removes the ended helpers of a server that was killed. They would keep their claims from being deleted.
func (c *Copier) Tidy(ctx context.Context) error {
	return c.Live.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(c.Tenant.HostNamespace), client.HasLabels{translate.HelperLabel},
		client.MatchingFieldsSelector{Selector: fields.ParseSelectorOrDie("status.phase!=Pending,status.phase!=Running")})
}

// exec runs a script in the volume's root.
func (c *Copier) exec(ctx context.Context, helper *corev1.Pod, script string, in io.Reader, out io.Writer) error {
	core, err := corev1client.NewForConfig(c.Host)
	if err != nil {
		return err
	}
	options := &corev1.PodExecOptions{
		Container: helper.Spec.Containers[0].Name, Command: []string{"sh", "-c", "cd " + translate.HelperMount + " || exit\n" + script},
		Stdin: in != nil, Stdout: true, Stderr: true,
	}
	target := core.RESTClient().Post().Namespace(helper.Namespace).Resource("pods").Name(helper.Name).SubResource("exec").VersionedParams(options, scheme.ParameterCodec)
	// The client for WebSockets gives up on a stream that is not read for a minute.
	executor, err := remotecommand.NewSPDYExecutor(c.Host, http.MethodPost, target.URL())
	if err != nil {
		return err
	}
	complaint := &head{room: maxComplaint}
	if err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: in, Stdout: out, Stderr: complaint}); err != nil && complaint.String() != "" {
		return fmt.Errorf("the helper pod says %q", strings.TrimSpace(complaint.String()))
	}
	return err
}

// head keeps the start of what is written to it. A stream that is cancelled goes on writing for a moment.
type head struct {
	mu   sync.Mutex
	room int
	kept []byte
}

func (h *head) Write(more []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.kept = append(h.kept, more[:min(len(more), h.room-len(h.kept))]...)
	return len(more), nil
}

func (h *head) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return string(h.kept)
}
