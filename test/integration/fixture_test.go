package integration

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	. "github.com/sublet-dev/sublet/test/harness"
)

// Each directory in testdata/stored is what a release has left: the directory of "sublet up", with its
// host and its store, and a backup. Every later release must open them. Never change one; to add one, run
//
//	SUBLET_WRITE_FIXTURE=NAME go test -run TestStoredDataOpens ./test/integration
func TestStoredDataOpens(t *testing.T) {
	t.Parallel()
	if name := os.Getenv("SUBLET_WRITE_FIXTURE"); name != "" {
		writeFixture(t, filepath.Join("testdata", "stored", name))
	}
	fixtures, err := filepath.Glob("testdata/stored/*")
	Must(t, errors.Join(err, Holds(len(fixtures) > 0, "there is no fixture")))
	for _, fixture := range fixtures {
		dir := t.TempDir()
		Shell{}.Run(t, "tar", "-xzf", filepath.Join(fixture, "up.tar.gz"), "-C", dir)
		shell, host, up := startUp(t, dir)
		virtual, gateway := host.Tenant(t, "virtual"), host.Tenant(t, "gateway")
		pods := host.Names(t, &corev1.PodList{})
		isWhole := func() {
			for _, tenant := range []*Tenant{virtual, gateway} {
				hasKeptSecret(t, tenant.Cluster)
				Eventually(t, func() error {
					_, err := get(t, tenant.Cluster, widgetPath)
					return err
				})
				Await[rbacv1.Role](t, tenant.Cluster, "work/reader", nil)
				Must(t, tenant.Delete(t.Context(), runPod(t, tenant, "work/proof-that-it-syncs")))
			}
			Eventually(t, func() error { return Same(host.Names(t, &corev1.PodList{}), pods) })
		}
		Must(t, Same(len(pods), 2))
		isWhole()
		Must(t, virtual.Delete(t.Context(), Await[corev1.Secret](t, virtual.Cluster, "kept", nil)))
		shell.Run(t, program(), "server", "restore", "--overwrite", filepath.Join(fixture, "server.backup"))
		isWhole()
		up.Stop(syscall.SIGTERM)
	}
}

func startUp(t *testing.T, dir string) (Shell, *Cluster, *Process) {
	t.Helper()
	shell := Shell{Kubeconfig: filepath.Join(dir, "host.kubeconfig")}
	up := shell.Start(t, "Ctrl-C", program(), "up", "--dir", dir)
	return shell, connectWith(t, shell.Kubeconfig), up
}

func writeFixture(t *testing.T, to string) {
	t.Helper()
	Must(t, os.MkdirAll(to, 0o750))
	dir := t.TempDir()
	shell, host, up := startUp(t, dir)
	for name, spec := range map[string]string{"virtual": "quota: {pods: 5}", "gateway": "mode: Gateway"} {
		host.Put(t, tenantYAML, name, spec)
		tenant := host.Tenant(t, name)
		tenant.Put(t, "%s\n---\n%s\n---\n%s", keptSecret, widgetCRD, `{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: work}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: work, name: reader}}`)
		runPod(t, tenant, "work/web")
	}
	shell.Run(t, program(), "server", "backup", filepath.Join(to, "server.backup"))
	up.Stop(syscall.SIGTERM)
	shell.Run(t, "tar", "-czf", filepath.Join(to, "up.tar.gz"), "-C", dir, "--exclude=*.tmp", "store", "host/etcd", "host/identity.json")
}
