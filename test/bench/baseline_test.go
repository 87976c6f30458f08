//go:build bench

package bench

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sublet-dev/sublet/internal/pki"
	. "github.com/sublet-dev/sublet/test/harness"
)

// stockControlPlane is what a virtual cluster of the usual kind runs per tenant, less
// its syncer and DNS: kube-apiserver, kube-controller-manager, and kine on SQLite.
func stockControlPlane(b *testing.B) (_ *Cluster, processes []*Process) {
	b.Helper()
	dir := b.TempDir()
	path := func(name string) string { return filepath.Join(dir, name) }
	port, portErr := FreePort("127.0.0.1")
	identity, err := pki.NewIdentity("stock", time.Now())
	Must(b, errors.Join(portErr, err))
	serving, servingErr := identity.CA.Server([]string{"127.0.0.1"}, time.Now())
	admin, adminErr := identity.CA.Client("admin", []string{user.SystemPrivilegedGroup}, time.Now())
	kubeconfig, err := clientcmd.Write(*pki.Kubeconfig("stock", &clientcmdapi.Cluster{Server: fmt.Sprint("https://127.0.0.1:", port), CertificateAuthorityData: identity.CA.Cert}, admin))
	Must(b, errors.Join(servingErr, adminErr, err))
	for name, content := range map[string][]byte{"ca": identity.CA.Cert, "token": identity.TokenKey, "cert": serving.Cert, "key": serving.Key, "kubeconfig": kubeconfig} {
		Must(b, os.WriteFile(path(name), content, 0o600))
	}
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfig)
	Must(b, err)
	cluster, err := Connect(config)
	Must(b, err)

	start := func(ready, program string, args ...string) {
		processes = append(processes, Shell{}.Start(b, ready, program, args...))
	}
	start("Kine available", os.Getenv("SUBLET_BENCH_KINE"), "--metrics-bind-address=0", "--listen-address=unix://"+path("kine.sock"),
		"--endpoint=sqlite://"+path("state.db")+"?_journal_mode=WAL&_busy_timeout=30000&_txlock=immediate&cache=shared")
	start("", "kube-apiserver", "--etcd-servers=unix://"+path("kine.sock"), "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", port),
		"--endpoint-reconciler-type=none", "--tls-cert-file="+path("cert"), "--tls-private-key-file="+path("key"), "--client-ca-file="+path("ca"), "--authorization-mode=RBAC",
		"--service-account-issuer=https://kubernetes.default.svc", "--service-account-key-file="+path("token"), "--service-account-signing-key-file="+path("token"))
	Eventually(b, func() error {
		return cluster.Typed.CoreV1().RESTClient().Get().AbsPath("/readyz").Do(b.Context()).Error()
	})
	start("", "kube-controller-manager", "--kubeconfig="+path("kubeconfig"), "--leader-elect=false", "--secure-port=0", "--flex-volume-plugin-dir="+path("flex"),
		"--root-ca-file="+path("ca"), "--service-account-private-key-file="+path("token"))
	Await[corev1.ServiceAccount](b, cluster, "default", nil)
	return cluster, processes
}
