package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// ContextName names the host in its kubeconfig.
const ContextName = "sublet-host"

const startTimeout = 3 * time.Minute

// Host is a running sandbox.
type Host struct {
	// Kubeconfig and Config are the admin's.
	Kubeconfig *clientcmdapi.Config
	Config     *rest.Config

	ctx      context.Context
	stop     context.CancelCauseFunc
	program  string
	dir      string
	children []*child
}

// Start returns once the host in dir is ready on port. Its components run as
// program, which must pass the arguments after ComponentCommand to RunComponent.
func Start(ctx context.Context, program, dir string, port int) (_ *Host, err error) {
	h := &Host{program: program}
	if h.dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(h.dir, 0o700); err != nil {
		return nil, err
	}
	if h.Kubeconfig, err = writeCredentials(h.dir, "https://"+net.JoinHostPort(loopback, strconv.Itoa(port)), time.Now()); err != nil {
		return nil, fmt.Errorf("writing the embedded host's credentials: %w", err)
	}
	if h.Config, err = clientcmd.NewDefaultClientConfig(*h.Kubeconfig, nil).ClientConfig(); err != nil {
		return nil, err
	}
	h.Config.QPS = -1
	h.ctx, h.stop = context.WithCancelCause(ctx)
	if err := h.start(port); err != nil {
		if cause := context.Cause(h.ctx); cause != nil {
			err = cause
		}
		h.Stop()
		return nil, fmt.Errorf("starting the embedded host: %w", err)
	}
	return h, nil
}

func (h *Host) start(port int) error {
	client, err := kubernetes.NewForConfig(h.Config)
	if err != nil {
		return err
	}
	if err := h.spawn(apiServer, "--secure-port="+strconv.Itoa(port)); err != nil {
		return err
	}
	err = h.await(func(ctx context.Context) error { return client.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() })
	if err != nil {
		return err
	}
	if err := errors.Join(h.spawn(controllerManager), h.spawn(scheduler), simulateNodes(h.ctx, client, h.dir)); err != nil {
		return err
	}
	return h.await(func(ctx context.Context) error {
		_, err := client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
}

func (h *Host) await(check func(context.Context) error) (last error) {
	_ = wait.PollUntilContextTimeout(h.ctx, 50*time.Millisecond, startTimeout, true, func(ctx context.Context) (bool, error) {
		last = check(ctx)
		return last == nil, nil
	})
	return last
}

// Context ends when the host stops. Its cause says why.
func (h *Host) Context() context.Context { return h.ctx }

// Stop returns once the host's processes have ended.
func (h *Host) Stop() {
	h.stop(nil)
	for _, c := range h.children {
		c.stop()
	}
}

// DialPod refuses: a simulated pod's address may be a real machine's.
func DialPod(_ context.Context, _, address string) (net.Conn, error) {
	return nil, fmt.Errorf("cannot connect to %s: %s", address, simulated)
}
