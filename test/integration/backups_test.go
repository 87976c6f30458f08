package integration

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/server"
	. "github.com/sublet-dev/sublet/test/harness"
)

// findSavedKey returns the one key file that the world's commands have saved.
func findSavedKey(t *testing.T, w *world) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(w.shell(t).ConfigHome, "sublet", "backup-keys", "*"))
	Must(t, errors.Join(err, Same(len(paths), 1)))
	return paths[0]
}

// decryptBackup uses only the age library, as the age command does.
func decryptBackup(t *testing.T, content, keyFile string) (header archive.Header, tenantNames []string) {
	t.Helper()
	identities, err := age.ParseIdentities(strings.NewReader(read(t, keyFile)))
	Must(t, err)
	plaintext, err := age.Decrypt(strings.NewReader(content), identities...)
	Must(t, err)
	header, tenantNames, err = archive.Check(plaintext)
	Must(t, err)
	return header, tenantNames
}

// callAdminAPI makes a request that changes nothing, with token.
func callAdminAPI(t *testing.T, w *world, token string) error {
	t.Helper()
	secret := Await[corev1.Secret](t, w.Cluster, serverSecret, nil)
	admin, err := Connect(&rest.Config{Host: "https://" + w.address, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: secret.Data[corev1.TLSCertKey]}})
	Must(t, err)
	_, err = get(t, admin, server.HealthPath)
	return err
}

const serverSecret = v1alpha1.SystemNamespace + "/" + v1alpha1.ServerSecret

func getAdminToken(t *testing.T, w *world) string {
	t.Helper()
	return string(Await[corev1.Secret](t, w.Cluster, serverSecret, nil).Data[v1alpha1.TokenKey])
}

// checkTokenRotation rotates the admin token, and checks that every replica rejects the previous one.
func checkTokenRotation(t *testing.T, replicas ...*world) {
	t.Helper()
	previous := getAdminToken(t, replicas[0])
	replicas[0].sublet(t, "server rotate-token")
	for _, replica := range replicas {
		Must(t, errors.Join(Fails(callAdminAPI(t, replica, previous), apierrors.IsUnauthorized), callAdminAPI(t, replica, getAdminToken(t, replica))))
	}
}

func listBackups(t *testing.T, dir string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(dir, "sublet-*.backup"))
	Must(t, err)
	return paths
}

// waitForBackups returns once count more scheduled backups have been written to dir.
func waitForBackups(t *testing.T, dir string, count int) {
	t.Helper()
	for range count {
		newest := slices.Max(append(listBackups(t, dir), ""))
		Eventually(t, func() error {
			return Holds(slices.Max(append(listBackups(t, dir), "")) > newest, "no backup after %q", newest)
		})
	}
}

func TestScheduledBackupsAndTheAdminToken(t *testing.T) {
	t.Parallel()
	w, dir := ownWorld(t), t.TempDir()
	schedule := server.Schedule{Dir: dir, Every: time.Second, Keep: 1}
	var scraper *Cluster
	w.configure = func(config *server.Config) {
		monitor, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		Must(t, err)
		scraper, err = Connect(&rest.Config{Host: "http://" + monitor.Addr().String()})
		Must(t, err)
		config.Monitor, config.Backups = monitor, schedule
	}
	// The previous release derived its secrets from the authority's key, which is in every backup.
	authorityKey := Await[corev1.Secret](t, w.Cluster, serverSecret, nil).Data[corev1.TLSPrivateKeyKey]
	derive := func(purpose string) string {
		return fmt.Sprintf("%x", sha256.Sum256(append([]byte(purpose), authorityKey...)))
	}
	older := w.NewTenant(t, "")
	Must(t, w.stop())
	Must(t, os.CopyFS(filepath.Join(w.dir, "copy"), os.DirFS(filepath.Join(w.dir, "data"))))
	Edit(t, w.Cluster, serverSecret, "", func(secret *corev1.Secret) { secret.Data[v1alpha1.TokenKey] = []byte(derive("admin")) })
	Must(t, w.serve("data"))

	t.Run("a backup does not derive the admin token", func(t *testing.T) {
		Must(t, Fails(callAdminAPI(t, w, derive("admin")), apierrors.IsUnauthorized))
	})
	t.Run("a backup does not derive a webhook path", func(t *testing.T) {
		configurations := mustGet(t, w.Cluster, "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations")
		Must(t, errors.Join(Contains(configurations, "/owners/"), Holds(!strings.Contains(configurations, derive("owners")), "the path is derived from the authority's key")))
	})
	t.Run("the admin token rotates", func(t *testing.T) { checkTokenRotation(t, w) })

	newer := w.NewTenant(t, "")
	for _, tenant := range []*Tenant{older, newer} {
		tenant.Put(t, "%s", keptSecret)
	}
	waitForBackups(t, dir, 3) // The first may have started before the writes, and the copy will count two backups of its own.
	t.Run("scheduled backups are encrypted", func(t *testing.T) {
		Eventually(t, func() error {
			content, err := os.ReadFile(slices.Max(listBackups(t, dir))) // Retention may have just removed it.
			return errors.Join(err, Holds(strings.HasPrefix(string(content), "age-encryption.org/v1\n"), "it is not an age file"))
		})
	})
	file, token := filepath.Join(t.TempDir(), "backup"), getAdminToken(t, w)
	w.sublet(t, "server backup "+file)
	complete := read(t, file)
	frequent := schedule
	schedule = server.Schedule{Dir: t.TempDir(), Every: 3 * time.Minute, Keep: 2}
	Must(t, errors.Join(w.stop(), w.serve("copy")))
	Must(t, Same(getAdminToken(t, w), token))
	w.AwaitReason(t, newer.Name, v1alpha1.ReasonStoreMissing)

	t.Run("a broken tenant does not fail a backup, or replace a complete one", func(t *testing.T) {
		result := w.shell(t).Try(t, program(), "server", "backup", "-")
		Must(t, errors.Join(Same(result.Code, 0), Contains(result.Err, "warning: the backup lacks the tenant "+newer.Name)))
		_, names := decryptBackup(t, result.Out, findSavedKey(t, w))
		Must(t, Same(names, []string{older.Name}))

		result = w.shell(t).Try(t, program(), "server", "backup", file)
		Must(t, errors.Join(Same(result.Code, 1), Contains(result.Err, file+".incomplete"), Holds(read(t, file) == complete, "the complete backup was replaced")))
		_, names = decryptBackup(t, read(t, file+".incomplete"), findSavedKey(t, w))
		Must(t, Same(names, []string{older.Name}))
	})
	t.Run("an incomplete scheduled backup is soon replaced", func(t *testing.T) {
		Eventually(t, func() error {
			paths := listBackups(t, schedule.Dir)
			if len(paths) != 1 {
				return fmt.Errorf("the backups are %q", paths)
			}
			index, err := os.ReadFile(paths[0] + ".index")
			return errors.Join(err, Contains(string(index), `"sequence":2`, `"missing":{"`+newer.Name))
		})
	})
	schedule = frequent
	Must(t, errors.Join(w.stop(), w.serve("copy")))
	t.Run("scheduled backups continue, and keep what the older store lacks", func(t *testing.T) {
		waitForBackups(t, dir, 3)
		Must(t, Contains(mustGet(t, scraper, "/metrics"), "sublet_backup_missing_tenants 1"))
		Must(t, Contains(w.shell(t).Try(t, program(), "doctor").Out, "warn  Scheduled backups", "lacks the tenant "+newer.Name))
		Eventually(t, func() error { return Same(len(listBackups(t, dir)), 2) })

		Must(t, Contains(w.shell(t).Try(t, program(), "server", "restore", "--scheduled", "--before", "2020-01-01T00:00:00Z").Err, "nothing was restored", "no scheduled backup"))
		Must(t, Contains(w.sublet(t, "server restore --scheduled"), newer.Name+": restored"))
		hasKeptSecret(t, newer.Cluster)
		Must(t, Contains(w.sublet(t, "server restore --scheduled --overwrite --tenant "+older.Name), older.Name+": restored"))
		hasKeptSecret(t, older.Cluster)
		Eventually(t, func() error {
			return errors.Join(Same(len(listBackups(t, dir)), 1), Contains(mustGet(t, scraper, "/metrics"), "sublet_backup_missing_tenants 0"))
		})
	})
	t.Run("another host keeps these backups, and restores them with the saved key", func(t *testing.T) {
		Must(t, w.stop())
		other := ownWorld(t)
		other.configure = w.configure
		Must(t, errors.Join(other.stop(), other.serve("data")))
		waitForBackups(t, dir, 2)
		result := other.shell(t).Try(t, program(), "server", "restore", "--scheduled")
		Must(t, errors.Join(Contains(result.Err, "nothing was restored", "no available key"), Same(len(other.Names(t, &v1alpha1.TenantList{})), 0)))
		shell := other.shell(t)
		shell.ConfigHome = w.shell(t).ConfigHome
		Must(t, Contains(shell.Run(t, program(), "server", "restore", "--scheduled"), older.Name+": restored", newer.Name+": restored"))
		hasKeptSecret(t, other.Tenant(t, newer.Name).Cluster)
	})
}

// The chart's pod is simulated, so the world's own server creates the key.
func TestInstallAndUninstallSaveTheBackupKey(t *testing.T) {
	t.Parallel()
	const namespace = v1alpha1.SystemNamespace + "/"
	w := ownWorld(t)
	for _, name := range []string{"a", "b"} {
		w.Put(t, "{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {storageClassName: fast, capacity: {storage: 20Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /unused}}}", name)
	}
	printed := w.sublet(t, "install --image example.com/sublet --set storage.className=fast,backups.enabled=false")
	Must(t, Contains(printed, findSavedKey(t, w)))

	// An upgrade to the default adds a volume to the StatefulSet, of the store's class.
	w.sublet(t, "install --set backups.enabled=true")
	Must(t, Contains(fmt.Sprint(Await[appsv1.StatefulSet](t, w.Cluster, namespace+v1alpha1.ServerName, nil).Spec.Template.Spec.Containers[0].Args), "--backup-dir=/backups"))
	Must(t, Same(Await[corev1.PersistentVolumeClaim](t, w.Cluster, namespace+"sublet-backups", nil).Spec.StorageClassName, new("fast")))

	Must(t, w.stop())
	w.sublet(t, "uninstall")
	shell := w.shell(t)
	shell.ConfigHome = write(t, "not a directory")
	Must(t, Contains(shell.Try(t, program(), "uninstall", "--purge", "--yes").Err, "nothing was deleted", "XDG_CONFIG_HOME"))
	key := Await[corev1.Secret](t, w.Cluster, namespace+"backup-key", nil).Data["key"]

	Must(t, os.Remove(findSavedKey(t, w)))
	w.sublet(t, "uninstall --purge --yes")
	Must(t, Contains(read(t, findSavedKey(t, w)), string(key)))
}
