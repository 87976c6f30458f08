package harness

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// Server is Sublet on the host in $KUBECONFIG.
type Server struct {
	// Process is nil for one that is installed.
	*Process
	// Program is $SUBLET_BIN. Shell has a private copy of the host's kubeconfig.
	Program string
	Shell   Shell
	Host    *Cluster
	Address string
	args    []string
	// owner is the test whose end stops the server.
	owner testing.TB
}

// NoServer is the host as it is.
func NoServer(t testing.TB) *Server {
	t.Helper()
	s := &Server{owner: t, Program: os.Getenv("SUBLET_BIN"), Address: os.Getenv("SUBLET_ADVERTISE_ADDRESS"), Shell: Shell{Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig"), ConfigHome: t.TempDir()}}
	if s.Program == "" || os.Getenv("KUBECONFIG") == "" {
		t.Fatal("SUBLET_BIN and KUBECONFIG must be set; run this through make")
	}
	kubeconfig, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	Must(t, err)
	Must(t, clientcmd.WriteToFile(*kubeconfig, s.Shell.Kubeconfig))
	config, err := clientcmd.BuildConfigFromFlags("", s.Shell.Kubeconfig)
	Must(t, err)
	s.Host, err = Connect(config)
	Must(t, err)
	return s
}

// Install runs $SUBLET_IMAGE from the chart, and uninstalls it when the test ends. With no image, it is Serve.
func Install(t testing.TB, args ...string) *Server {
	t.Helper()
	if os.Getenv("SUBLET_IMAGE") == "" {
		return Serve(t)
	}
	s := NoServer(t)
	s.Shell.Run(t, s.Program, append([]string{"install", "--image", os.Getenv("SUBLET_IMAGE"), "--set", "expose.type=NodePort"}, args...)...)
	t.Cleanup(func() {
		run := func(program string, args ...string) []byte {
			out, _ := s.Shell.command(context.WithoutCancel(t.Context()), t, program, args...).CombinedOutput()
			return out
		}
		if t.Failed() {
			t.Logf("the server printed:\n%s", run("kubectl", "logs", "-n", v1alpha1.SystemNamespace, v1alpha1.ServerPod, "--tail=100"))
		}
		run(s.Program, "uninstall")
	})
	return s
}

// Serve starts a server that pods reach at $SUBLET_ADVERTISE_ADDRESS, or else at
// this machine's address on the nodes' network.
func Serve(t testing.TB, args ...string) *Server {
	t.Helper()
	s := NoServer(t)
	if s.Address == "" {
		s.Address = AddressToward(t, s.Host)
	}
	port, err := FreePort(s.Address)
	Must(t, err)
	if image := os.Getenv("SUBLET_IMAGE"); image != "" {
		args = append(args, "--image", image)
	}
	s.args = append([]string{"serve", "--dir", t.TempDir(), "--advertise-address", s.Address, "--port", fmt.Sprint(port)}, args...)
	s.Restart()
	return s
}

// Stop ends the server. A pod gets no other signal than the kubelet's.
func (s *Server) Stop(signal os.Signal) {
	if s.Process != nil {
		s.Process.Stop(signal)
		return
	}
	s.scale(0)
	AwaitGone[corev1.Pod](s.owner, s.Host, v1alpha1.SystemNamespace+"/"+v1alpha1.ServerPod)
}

// Restart starts the server with the directory and port that it had.
func (s *Server) Restart() {
	if s.args != nil {
		s.Process = s.Shell.Start(s.owner, "Sublet is serving", s.Program, s.args...)
		return
	}
	s.scale(1)
	s.Host.ReadyPod(s.owner, v1alpha1.SystemNamespace+"/"+v1alpha1.ServerPod)
}

func (s *Server) scale(replicas int) {
	s.Shell.Run(s.owner, "kubectl", "scale", "statefulset", v1alpha1.ServerName, "-n", v1alpha1.SystemNamespace, fmt.Sprint("--replicas=", replicas))
}

// AddressToward is this machine's on the nodes' network.
func AddressToward(t testing.TB, host *Cluster) string {
	t.Helper()
	nodes := &corev1.NodeList{}
	Must(t, host.List(t.Context(), nodes))
	for _, address := range nodes.Items[0].Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			// Connecting a UDP socket picks the route, and sends nothing.
			conn, err := new(net.Dialer).DialContext(t.Context(), "udp", net.JoinHostPort(address.Address, "9"))
			Must(t, err)
			defer conn.Close()
			return conn.LocalAddr().(*net.UDPAddr).IP.String()
		}
	}
	t.Fatal("the first node has no internal address; set SUBLET_ADVERTISE_ADDRESS")
	return ""
}

// DeleteTenants removes the Tenants that a test made, before the server that can remove them stops.
func (s *Server) DeleteTenants(t testing.TB, names ...string) {
	t.Helper()
	ctx := context.WithoutCancel(t.Context())
	for _, name := range names {
		Must(t, client.IgnoreNotFound(s.Host.Delete(ctx, &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name}})))
	}
	for _, name := range names {
		Eventually(t, func() error { return Fails(s.Host.Get(ctx, Key(name), &v1alpha1.Tenant{}), apierrors.IsNotFound) })
	}
}
