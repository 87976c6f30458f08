package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycore "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/sublet-dev/sublet/internal/controlplane"
)

const (
	nodeCount = 3
	simulated = "pods on the embedded host are simulated, and start no containers"
)

// simulateNodes registers nodes that are always ready and have room for anything.
func simulateNodes(ctx context.Context, client kubernetes.Interface, dir string) error {
	port, err := serveKubelet(ctx, dir)
	if err != nil {
		return err
	}
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("1000"), corev1.ResourceMemory: resource.MustParse("4Ti"),
		corev1.ResourceEphemeralStorage: resource.MustParse("100Ti"), corev1.ResourcePods: resource.MustParse("10000"),
	}
	options := metav1.ApplyOptions{FieldManager: "sublet", Force: true}
	for i := range nodeCount {
		name := fmt.Sprint("simulated-", i+1)
		node := applycore.Node(name).WithLabels(map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH})
		if _, err := client.CoreV1().Nodes().Apply(ctx, node, options); err != nil {
			return err
		}
		node.WithStatus(applycore.NodeStatus().WithCapacity(room).WithAllocatable(room).
			WithConditions(applycore.NodeCondition().WithType(corev1.NodeReady).WithStatus(corev1.ConditionTrue).WithReason("Simulated").WithMessage(simulated)).
			WithAddresses(applycore.NodeAddress().WithType(corev1.NodeInternalIP).WithAddress(loopback)).
			WithDaemonEndpoints(applycore.NodeDaemonEndpoints().WithKubeletEndpoint(applycore.DaemonEndpoint().WithPort(port))).
			WithNodeInfo(applycore.NodeSystemInfo().WithKubeletVersion(controlplane.KubernetesVersion).WithOperatingSystem("linux").WithArchitecture(runtime.GOARCH)))
		if _, err := client.CoreV1().Nodes().ApplyStatus(ctx, node, options); err != nil {
			return err
		}
	}
	return simulatePods(ctx, client)
}

// serveKubelet tells whoever asks for logs or a shell why there are none.
func serveKubelet(ctx context.Context, dir string) (port int32, _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(loopback, "0"))
	if err != nil {
		return 0, err
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/containerLogs/") {
			w.WriteHeader(http.StatusNotImplemented)
		}
		_, _ = fmt.Fprintln(w, simulated)
	})}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		_ = server.ServeTLS(listener, filepath.Join(dir, "serving.crt"), filepath.Join(dir, "serving.key"))
	}()
	return int32(listener.Addr().(*net.TCPAddr).AddrPort().Port()), nil
}
