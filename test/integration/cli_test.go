package integration

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	Must(t, err)
	return string(content)
}

// userShell has the host's context among others of the user's own.
func userShell(t *testing.T) Shell {
	t.Helper()
	config := shared.host.Kubeconfig.DeepCopy()
	config.Clusters["work"] = &clientcmdapi.Cluster{Server: "https://127.0.0.1:1", CertificateAuthority: "relative/ca.crt"}
	config.AuthInfos["work"] = &clientcmdapi.AuthInfo{Token: "precious"}
	config.Contexts["work"] = &clientcmdapi.Context{Cluster: "work", AuthInfo: "work", Namespace: "mine"}
	config.Contexts["clash@sublet-host"] = config.Contexts["work"]
	content, err := clientcmd.Write(*config)
	Must(t, err)
	return Shell{Kubeconfig: write(t, string(content))}
}

func connectWith(t *testing.T, kubeconfig string) *Cluster {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	Must(t, err)
	c, err := Connect(config)
	Must(t, err)
	return c
}

func currentContext(t *testing.T, shell Shell) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(shell.Kubeconfig)
	Must(t, err)
	return config.CurrentContext
}

func TestCommands(t *testing.T) {
	t.Parallel()
	shell, sublet := userShell(t), program()
	original := read(t, shell.Kubeconfig)

	Must(t, Contains(shell.Run(t, sublet, "create", "cli-a", "--quota", "pods=7,memory=2Gi"), "is ready"))
	Must(t, Same(currentContext(t, shell), "cli-a@sublet-host"))
	runPod(t, &Tenant{Cluster: connectWith(t, shell.Kubeconfig)}, "web")

	// From inside a tenant, commands still find the host.
	manifest := write(t, shell.Run(t, sublet, "create", "cli-b", "--dry-run", "-o", "yaml"))
	Must(t, Fails(shared.Get(t.Context(), Key("cli-b"), &v1alpha1.Tenant{}), apierrors.IsNotFound))
	Must(t, Contains(shell.Run(t, sublet, "create", "-f", manifest, "--no-connect", "-o", "json"), `"hostNamespace": "sublet-cli-b"`))
	Must(t, Same(currentContext(t, shell), "cli-a@sublet-host"))
	Must(t, Contains(shell.Run(t, sublet, "list", "-o", "wide"), "ENDPOINT", "cli-a", "sublet-cli-b"))
	Must(t, Contains(shell.Run(t, sublet, "list", "-o", "yaml"), "kind: TenantList", "name: cli-a"))
	Eventually(t, func() error {
		return Contains(shell.Run(t, sublet, "list"), "LAST USED", "pods: 1/7, memory: 128Mi/2Gi")
	})
	Must(t, Contains(shell.Run(t, sublet, "describe", "cli-a"), "True (Running)", "1 pod,", "128Mi", "s ago"))
	Must(t, Contains(shell.Run(t, sublet, "sleep", "cli-b"), "is asleep"))
	Must(t, Contains(shell.Run(t, sublet, "describe", "cli-b"), "True (Asleep)", "never"))
	Must(t, Contains(shell.Run(t, sublet, "wake", "cli-b"), "is awake"))
	Must(t, Contains(shell.Run(t, sublet, "__complete", "connect", ""), "cli-a\n"))
	Must(t, Contains(shell.Run(t, sublet, "completion", "bash"), "__start_sublet"))
	Must(t, Contains(shell.Run(t, sublet, "version"), "kubernetes: v1."))

	exported := write(t, shell.Run(t, sublet, "kubeconfig", "cli-b"))
	Must(t, Same(connectWith(t, exported).Names(t, &corev1.PodList{}), nil))
	Must(t, Contains(Shell{Kubeconfig: exported}.Try(t, sublet, "list").Err, "pass the host's --kubeconfig"))

	result := shell.Try(t, sublet, "connect", "cli-b", "--", "sh", "-c", `cat "${KUBECONFIG%%:*}"; "$0" describe cli-a; exit 7`, sublet)
	Must(t, errors.Join(Same(result.Code, 7), Contains(result.Out, "current-context: cli-b@sublet-host", "1 pod,")))
	shell.Run(t, sublet, "disconnect")
	Must(t, Same(currentContext(t, shell), "sublet-host"))
	shell.Run(t, sublet, "connect", "cli-a")

	shared.Put(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {namespace: sublet-cli-a, name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 5Gi}}}}`)
	for _, shell.Stdin = range []string{"", "n\n"} {
		result = shell.Try(t, sublet, "delete", "cli-a")
		Must(t, errors.Join(Same(result.Code, 1), Contains(result.Err, "1 pod,", "1 volume: data (5Gi)", "nothing was deleted")))
	}
	shared.AwaitReason(t, "cli-a", v1alpha1.ReasonRunning)
	shell.Stdin = "y\r\n"
	shell.Run(t, sublet, "delete", "cli-a")
	Must(t, Fails(shared.Get(t.Context(), Key("sublet-cli-a"), &corev1.Namespace{}), apierrors.IsNotFound))
	shell.Stdin = ""
	shell.Run(t, sublet, "delete", "cli-b", "--yes", "--wait=false")
	Must(t, Same(read(t, shell.Kubeconfig), original))
}

func TestBadInputGetsOneLineAndChangesNothing(t *testing.T) {
	t.Parallel()
	shell, existing := userShell(t), newTenant(t)
	original := read(t, shell.Kubeconfig)
	busy, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	Must(t, err)
	defer busy.Close()
	closed, err := FreePort("127.0.0.1")
	Must(t, err)
	unreachable := write(t, strings.Replace(original, shared.Config.Host, fmt.Sprint("https://127.0.0.1:", closed), 1))
	dir := filepath.Join(t.TempDir(), "never")
	manifest := func(spec string) string { return write(t, fmt.Sprintf(tenantYAML, "bad", spec)) }

	for _, c := range []struct {
		want string
		args []string
	}{
		{"not a valid tenant name", []string{"create", "Team_A"}},
		{"not a valid tenant name", []string{"create", strings.Repeat("a", 57)}},
		{"one tenant name", []string{"create"}},
		{"already exists", []string{"create", existing.Name}},
		{"not a mode", []string{"create", "bad", "--mode", "Other"}},
		{`unknown field "spec.isolation.podsecurity"`, []string{"create", "-f", manifest("isolation: {podsecurity: baseline}")}},
		{"Unsupported value", []string{"create", "-f", manifest("isolation: {podSecurity: lax}")}},
		{`namespace "default" already exists`, []string{"create", "-f", manifest("hostNamespace: {name: default}")}},
		{"no such file", []string{"create", "-f", dir}},
		{"Sublet did not add", []string{"create", "clash"}},
		{"unknown flag", []string{"create", "bad", "--wat"}},
		{"choose one of", []string{"list", "-o", "xml"}},
		{"does not exist", []string{"describe", "bad"}},
		{"does not exist", []string{"connect", "bad"}},
		{"does not exist", []string{"kubeconfig", "bad"}},
		{"does not exist", []string{"delete", "bad", "--yes"}},
		{"not a tenant's", []string{"disconnect"}},
		{"cannot reach the host", []string{"list", "--kubeconfig", unreachable}},
		{"cannot reach the host", []string{"create", "bad", "--kubeconfig", unreachable}},
		{"cannot reach the host", []string{"serve", "--dir", dir, "--advertise-address", "192.0.2.1", "--kubeconfig", unreachable}},
		{"has no Sublet server", []string{"list", "--kubeconfig", write(t, string(existing.Kubeconfig))}},
		{"has no Sublet server", []string{"describe", "bad", "--kubeconfig", write(t, string(existing.Kubeconfig))}},
		{"does not exist", []string{"list", "--context", "nothing"}},
		{"--before needs --scheduled", []string{"server", "restore", "file", "--before", "2027-01-31T12:00:00Z"}},
		{"is not a time", []string{"server", "restore", "--scheduled", "--before", "yesterday"}},
		{"no scheduled backup", []string{"server", "restore", "--scheduled"}},
		{"pods can reach", []string{"serve", "--dir", dir, "--advertise-address", "127.0.0.1"}},
		{"is in use; stop what listens", []string{"up", "--dir", dir, "--port", fmt.Sprint(busy.Addr().(*net.TCPAddr).Port)}},
	} {
		result := shell.Try(t, program(), c.args...)
		if err := errors.Join(Same(result.Code, 1), Same(result.Out, ""), Same(strings.Count(result.Err, "\n"), 1), Contains(result.Err, c.want)); err != nil {
			t.Errorf("%q: %v", c.args, err)
		}
	}
	Must(t, Same(read(t, shell.Kubeconfig), original))
	Must(t, Fails(shared.Get(t.Context(), Key("bad"), &v1alpha1.Tenant{}), apierrors.IsNotFound))
	Must(t, Fails(shared.Get(t.Context(), Key("clash"), &v1alpha1.Tenant{}), apierrors.IsNotFound))
	_, err = os.Stat(dir)
	Must(t, Fails(err, os.IsNotExist))
}

func TestUpKeepsItsTenants(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "a dir")
	shell := Shell{Kubeconfig: filepath.Join(dir, "host.kubeconfig")}
	up := func() *Process { return shell.Start(t, "Ctrl-C", program(), "up", "--dir", dir, "--tenant", "demo") }
	first := up()
	Must(t, Contains(first.Output(), "start no containers", "export KUBECONFIG='"+shell.Kubeconfig+"'"))
	demo := &Tenant{Cluster: connectWith(t, filepath.Join(dir, "demo.kubeconfig"))}
	pod := runPod(t, demo, "web")
	shell.Run(t, program(), "create", "second")
	Eventually(t, func() error { return Same(len(listBackups(t, filepath.Join(dir, "backups"))), 1) })
	Must(t, Contains(shell.Try(t, program(), "up", "--dir", dir).Err, "in use by another sublet"))

	first.Stop(syscall.SIGKILL)
	host := connectWith(t, filepath.Join(dir, "host", "kubeconfig"))
	Eventually(t, func() error {
		_, err := get(t, host, "/livez")
		return Holds(errors.Is(err, syscall.ECONNREFUSED), "the host outlives its parent: %v", err)
	})
	up()
	Must(t, Same(demo.ReadyPod(t, "web").UID, pod.UID))
	Must(t, Same(currentContext(t, shell), "second@sublet-host"))
	runPod(t, &Tenant{Cluster: connectWith(t, shell.Kubeconfig)}, "web")
}
