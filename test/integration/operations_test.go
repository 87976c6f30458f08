package integration

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func (w *world) shell(t *testing.T) Shell {
	t.Helper()
	content, err := clientcmd.Write(*w.host.Kubeconfig)
	Must(t, err)
	return Shell{Kubeconfig: write(t, string(content)), ConfigHome: filepath.Join(w.dir, "config")}
}

func (w *world) sublet(t *testing.T, command string) string {
	t.Helper()
	return w.shell(t).Run(t, program(), strings.Fields(command)...)
}

const keptSecret = "{apiVersion: v1, kind: Secret, metadata: {name: kept}, stringData: {value: hunter2}}"

func hasKeptSecret(t *testing.T, c *Cluster) {
	t.Helper()
	Await(t, c, "kept", func(secret *corev1.Secret) error { return Same(string(secret.Data["value"]), "hunter2") })
}

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	w, file, step := ownWorld(t), filepath.Join(t.TempDir(), "backup"), Steps(t)
	tenant := w.NewTenant(t, "")
	tenant.Put(t, "%s\n---\n%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}", keptSecret, widgetCRD)
	pod := runPod(t, tenant, "web")
	tenant.Put(t, "%s", webhookYAML("Validating", "limitranges", "service: {namespace: default, name: nothing}"))
	isWhole := func(t *testing.T, c *Cluster) {
		hasKeptSecret(t, c)
		mustGet(t, c, widgetPath)
		Must(t, Same(c.ReadyPod(t, "web").UID, pod.UID))
		Refused(t, c.TryApply(t.Context(), "{apiVersion: v1, kind: LimitRange, metadata: {name: x}}"), "failed calling webhook")
	}
	step("doctor warns until the key is exported", func(t *testing.T) {
		Must(t, Contains(w.shell(t).Try(t, program(), "doctor").Out, "warn  The backup key", "sublet server export-key"))
	})
	printed := w.sublet(t, "server backup "+file)
	info, err := os.Stat(file)
	Must(t, errors.Join(err, Same(info.Mode().Perm(), 0o600)))
	keyFile := findSavedKey(t, w)

	step("the backup is an age file, and its key is saved once", func(t *testing.T) {
		info, err := os.Stat(keyFile)
		Must(t, errors.Join(err, Same(info.Mode().Perm(), 0o600), Contains(printed, keyFile)))
		piped := w.shell(t).Try(t, program(), "server", "backup", "-")
		Must(t, errors.Join(Same(piped.Code, 0), Contains(piped.Err, keyFile), Same(findSavedKey(t, w), keyFile)))
		for _, content := range []string{read(t, file), piped.Out} {
			_, names := decryptBackup(t, content, keyFile)
			Must(t, Same(names, []string{tenant.Name}))
		}
		Must(t, Contains(w.shell(t).Try(t, program(), "doctor").Out, "ok    The backup key"))
	})

	step("export-key overwrites no file", func(t *testing.T) {
		existing := write(t, "another key")
		Must(t, errors.Join(Contains(w.shell(t).Try(t, program(), "server", "export-key", existing).Err, "exists"), Same(read(t, existing), "another key")))
		Must(t, Same(w.sublet(t, "server export-key -"), read(t, keyFile)))
	})

	step("a backup succeeds with a warning if the key cannot be saved", func(t *testing.T) {
		shell := w.shell(t)
		shell.ConfigHome = write(t, "not a directory")
		result := shell.Try(t, program(), "server", "backup", file+".second")
		Must(t, errors.Join(Same(result.Code, 0), Contains(result.Err, "warning:", "sublet server export-key")))
	})

	step("a new key", func(t *testing.T) {
		const key = v1alpha1.SystemNamespace + "/" + v1alpha1.StoreKeySecret
		w.sublet(t, "server rotate-key")
		Must(t, w.stop())
		Edit(t, w.Cluster, key, "", func(secret *corev1.Secret) { delete(secret.Data, "previous") })
		Must(t, w.serve("data"))
		isWhole(t, tenant.Cluster)
	})

	step("a bad file changes nothing", func(t *testing.T) {
		whole := read(t, file)
		var newer bytes.Buffer
		packed := gzip.NewWriter(&newer)
		_, err := io.WriteString(packed, `{"header": {"format": 99}}`)
		Must(t, errors.Join(err, packed.Close()))
		for content, cause := range map[string]string{
			whole[:len(whole)-1]: "cut short", whole[:len(whole)/2] + "xxxx" + whole[len(whole)/2+4:]: "damaged", "kind: Tenant": "not a backup", "": "not a backup", newer.String(): "newer Sublet",
		} {
			Must(t, Contains(w.shell(t).Try(t, program(), "server", "restore", "--overwrite", write(t, content)).Err, "nothing was restored", cause))
		}
		isWhole(t, tenant.Cluster)
	})

	step("only --overwrite replaces data", func(t *testing.T) {
		Must(t, createSecret(t, tenant.Cluster))
		Must(t, errors.Join(Contains(w.sublet(t, "server restore "+file), "--overwrite"), Same(len(tenant.Names(t, &corev1.SecretList{})), 2)))
		Must(t, Contains(w.sublet(t, "server restore --overwrite "+file), "restored"))
		isWhole(t, tenant.Cluster)
		Must(t, Same(tenant.Names(t, &corev1.SecretList{}), []string{"default/kept"}))
	})

	step("a lost store is not backed up, and is restored", func(t *testing.T) {
		before, copied := read(t, file), Await[corev1.Pod](t, w.Cluster, onHost(tenant, "web"), nil)
		Must(t, errors.Join(w.stop(), w.serve("empty")))
		Must(t, errors.Join(Contains(w.shell(t).Try(t, program(), "server", "backup", file).Err, "no data for the tenant"), Same(read(t, file), before)))
		Shell{Kubeconfig: w.shell(t).Kubeconfig}.Run(t, program(), "server", "restore", file) // With no saved key.
		isWhole(t, tenant.Cluster)
		Must(t, Same(Await[corev1.Pod](t, w.Cluster, onHost(tenant, "web"), nil).UID, copied.UID))
	})

	step("a protected Tenant outlasts its CRD", func(t *testing.T) {
		Edit(t, w.Cluster, tenant.Name, "", func(named *v1alpha1.Tenant) { named.Spec.Protected = true })
		Must(t, w.Delete(t.Context(), &extensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "tenants.sublet.dev"}}))
		Await(t, w.Cluster, tenant.Name, func(named *v1alpha1.Tenant) error {
			return Contains(fmt.Sprint(named.Status.Conditions), "once spec.protected is taken off")
		})
		isWhole(t, tenant.Cluster)
	})

	step("on another host", func(t *testing.T) {
		other := ownWorld(t)
		other.sublet(t, "server export-key")
		for cause, args := range map[string][]string{"no available key": {file}, "does not decrypt": {file, "--key-file", findSavedKey(t, other)}, "age private keys": {file, "--key-file", write(t, "age1abc")}} {
			result := other.shell(t).Try(t, program(), append([]string{"server", "restore"}, args...)...)
			Must(t, errors.Join(Same(result.Code, 1), Contains(result.Err, "nothing was restored", cause), Same(len(other.Names(t, &v1alpha1.TenantList{})), 0)))
		}
		shell := other.shell(t)
		shell.ConfigHome = w.shell(t).ConfigHome
		native := other.AwaitReason(t, other.NewTenant(t, "").Name, v1alpha1.ReasonRunning)
		Must(t, errors.Join(Contains(shell.Run(t, program(), "server", "restore", file), "keeps its authority"), other.Delete(t.Context(), native)))
		AwaitGone[v1alpha1.Tenant](t, other.Cluster, native.Name)
		shell.ConfigHome, shell.Stdin = "", read(t, file)
		editedKey := write(t, "\ufeff"+strings.ReplaceAll(read(t, keyFile), "\n", " \r\n  "))
		Must(t, Contains(shell.Run(t, program(), "server", "restore", "-", "--key-file", editedKey), tenant.Name+": ", "authority is restored"))
		moved := other.Tenant(t, tenant.Name)
		isWhole(t, tenant.As(t, func(config *rest.Config) { config.Host = moved.Config.Host }))
		Await[corev1.Pod](t, other.Cluster, onHost(moved, "web"), nil)
	})
}

func TestCredentialsForUsersAndTheirRevocation(t *testing.T) {
	t.Parallel()
	for _, spec := range []string{"", "mode: Gateway"} {
		tenant := shared.NewTenant(t, spec)
		alice := connectWith(t, write(t, shared.sublet(t, "kubeconfig "+tenant.Name+" --user alice --group dev --expires 10m")))
		Refused(t, createSecret(t, alice), `"alice" cannot create`)
		tenant.Put(t, "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: dev}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}, subjects: [{kind: Group, name: dev}]}")
		issued, err := cert.ParseCertsPEM(alice.Config.CertData)
		Must(t, errors.Join(err, createSecret(t, alice), Holds(time.Until(issued[0].NotAfter) <= 10*time.Minute, "it lasts until %s", issued[0].NotAfter)))

		shared.sublet(t, "rotate "+tenant.Name)
		for _, old := range []*Cluster{alice, tenant.Cluster} {
			Eventually(t, func() error { return Fails(createSecret(t, old), apierrors.IsUnauthorized) })
		}
		renewed := shared.Tenant(t, tenant.Name)
		Await(t, renewed.Cluster, "kube-root-ca.crt", func(published *corev1.ConfigMap) error {
			return Same(published.Data["ca.crt"], string(pemOfFirst(renewed.Config.CAData)))
		})
		Eventually(t, func() error {
			return Contains(mustGet(t, shared.Cluster, "/api/v1/events?fieldSelector=involvedObject.name="+tenant.Name), `"Running"`, `"Rotating"`)
		})
	}
}

func TestWhere(t *testing.T) {
	t.Parallel()
	virtual, gateway := newTenant(t), shared.newGateway(t, "")
	for tenant, host := range map[*Tenant]client.ObjectKey{virtual: Key(onHost(virtual, "kube-system/web")), gateway.Tenant: Key(gateway.onHost("kube-system/web"))} {
		runPod(t, tenant, "kube-system/web")
		found := shared.sublet(t, "where "+tenant.Name+" po/web -n kube-system")
		Must(t, errors.Join(Same(found, "pods/"+host.Name+" -n "+host.Namespace+"\n"), Same(shared.sublet(t, "where "+found), tenant.Name+" pods/web -n kube-system\n")))
	}
	Must(t, Contains(shared.shell(t).Try(t, program(), "where", virtual.Name, "deploy/web").Err, "stays in the tenant"))
}

func TestAProtectedTenantStays(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "protected: true")
	named := &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: tenant.Name}}
	Eventually(t, func() error { return Fails(shared.Delete(t.Context(), named, client.DryRunAll), apierrors.IsForbidden) })
	Refused(t, shared.Delete(t.Context(), named), "spec.protected")

	Edit(t, shared.Cluster, tenant.Name, "", func(named *v1alpha1.Tenant) { named.Spec.Protected = false })
	Must(t, shared.Delete(t.Context(), named))
	AwaitGone[v1alpha1.Tenant](t, shared.Cluster, tenant.Name)
}

func TestEverythingAppliedInTheWrongOrderConverges(t *testing.T) {
	t.Parallel()
	shared.ProvideAddresses(t, "late")
	tenant := shared.NewTenant(t, "hostNamespace: {labels: {order: late}}, network: {sharedLoadBalancers: {pool: late}}")
	tenant.Put(t, "%s", ClaimYAML("web", "ports: [{port: 80}]"))
	runPod(t, tenant, "web")
	shared.Put(t, "{apiVersion: sublet.dev/v1alpha1, kind: ClusterResourceQuota, metadata: {name: late}, spec: {namespaceSelector: {matchLabels: {order: late}}, hard: {pods: 5}}}")
	shared.PutPool(t, "late", "")
	tenant.AwaitClaim(t, "web", "Listening")
	Await(t, shared.Cluster, "late", func(quota *v1alpha1.ClusterResourceQuota) error { return Same(quota.Status.Summary, "pods: 1/5") })
}
