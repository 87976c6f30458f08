package integration

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	webhookv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/store"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

const newerSecret = "{apiVersion: v1, kind: Secret, metadata: {name: newer}, stringData: {value: only-copy}}"

func requireNewerSecret(t *testing.T, tenant *Tenant) {
	t.Helper()
	Await(t, tenant.Cluster, "newer", func(secret *corev1.Secret) error { return Same(string(secret.Data["value"]), "only-copy") })
}

// bindNewVolume creates a claim and a host volume with extra spec fields, and returns the volume's name once the claim is bound.
func (w *world) bindNewVolume(t *testing.T, tenant *Tenant, claim, volumeSpec string) string {
	t.Helper()
	Await[storagev1.StorageClass](t, tenant.Cluster, "disks", nil)
	tenant.Put(t, "%s", claimYAML(claim, "1Gi", ""))
	host := Await[corev1.PersistentVolumeClaim](t, w.Cluster, onHost(tenant, claim), nil)
	volume := "pvc-" + string(host.UID)
	w.Put(t, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {storageClassName: disks, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi},
  csi: {driver: example.com, volumeHandle: %[1]s}, claimRef: {namespace: %s, name: %s, uid: %s}, %s}}`, volume, host.Namespace, host.Name, host.UID, volumeSpec)
	w.waitForBothBindings(t, tenant, claim, volume)
	return volume
}

// waitForBothBindings waits until a claim is bound to volume, both in the tenant and on the host.
func (w *world) waitForBothBindings(t *testing.T, tenant *Tenant, claim, volume string) {
	t.Helper()
	waitForBinding(t, w.Cluster, onHost(tenant, claim), volume)
	waitForBinding(t, tenant.Cluster, claim, volume)
}

func (w *world) deleteTenantAndWait(t *testing.T, name string) {
	t.Helper()
	Must(t, w.Delete(t.Context(), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	AwaitGone[v1alpha1.Tenant](t, w.Cluster, name)
}

// editStore stops the server, passes its store to edit, and starts the server again.
func (w *world) editStore(t *testing.T, edit func(*store.Store)) {
	t.Helper()
	key := Await[corev1.Secret](t, w.Cluster, v1alpha1.SystemNamespace+"/"+v1alpha1.StoreKeySecret, nil).Data["key"]
	Must(t, w.stop())
	defer func() { Must(t, w.serve("data")) }()
	data, err := store.Open(t.Context(), filepath.Join(w.dir, "data", "store"), key)
	Must(t, err)
	defer data.Close()
	edit(data)
}

// parseUndoCommand returns the arguments of the undo command in a restore's output.
func parseUndoCommand(t *testing.T, output string) string {
	t.Helper()
	command := regexp.MustCompile(`undo-restore [\w-]+ [\w-]+`).FindString(output)
	Must(t, Holds(command != "", "no undo-restore command in: %s", output))
	return command
}

func TestRestoreFromBackup(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	w.Put(t, "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disks}, provisioner: example.com/disks}")
	w.addSnapshotAPI(t)
	// All subtests share one backup, and the first two share the wait for namespace deletion.
	reassigned, deleted, overwritten, repeated := w.NewTenant(t, ""), w.NewTenant(t, withDisks), w.NewTenant(t, "classes: {storage: [disks], snapshot: [quick]}"), w.NewTenant(t, "")
	reassigned.Put(t, "%s", keptSecret)
	lostVolume, retainedVolume := w.bindNewVolume(t, deleted, "lost", "persistentVolumeReclaimPolicy: Delete"), w.bindNewVolume(t, deleted, "retained", "persistentVolumeReclaimPolicy: Retain")
	file := filepath.Join(t.TempDir(), "backup")
	w.sublet(t, "server backup "+file)
	tryRestore := func(t *testing.T, flags string) Result {
		return w.shell(t).Try(t, program(), strings.Fields("server restore "+flags+" "+file)...)
	}
	Must(t, w.Delete(t.Context(), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: deleted.Name}}))
	w.deleteTenantAndWait(t, reassigned.Name)
	AwaitGone[v1alpha1.Tenant](t, w.Cluster, deleted.Name)
	Must(t, w.Delete(t.Context(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: lostVolume}}))
	AwaitGone[corev1.PersistentVolume](t, w.Cluster, lostVolume)

	t.Run("another tenant with the same name is not overwritten", func(t *testing.T) {
		w.Put(t, tenantYAML, reassigned.Name, "")
		successor := w.Tenant(t, reassigned.Name)
		successor.Put(t, "%s", newerSecret)
		all, named := tryRestore(t, "--overwrite"), tryRestore(t, "--overwrite --tenant "+reassigned.Name)
		Must(t, Same(w.Tenant(t, reassigned.Name).Names(t, &corev1.SecretList{}), []string{"default/newer"}))
		Must(t, errors.Join(Same(all.Code, 0), Contains(all.Out, "a different tenant"), Same(named.Code, 1), Contains(named.Err, "a different tenant")))
	})

	t.Run("a deleted tenant returns only when named", func(t *testing.T) {
		output := tryRestore(t, "").Out
		Must(t, Fails(w.Get(t.Context(), Key(deleted.Name), &v1alpha1.Tenant{}), apierrors.IsNotFound))
		Must(t, Contains(output, "--tenant "+deleted.Name))
	})

	t.Run("lost claims are named, and retained volumes are bound again", func(t *testing.T) {
		output := w.sublet(t, "server restore --overwrite --tenant "+deleted.Name+" "+file)
		Must(t, errors.Join(Contains(output, "default/lost"), Holds(!strings.Contains(output, "default/retained"), "a retained claim is reported: %s", output)))
		restored := w.Tenant(t, deleted.Name)
		w.waitForBothBindings(t, restored, "retained", retainedVolume)
		Await(t, w.Cluster, deleted.Name, func(tenant *v1alpha1.Tenant) error {
			return Contains(fmt.Sprint(meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionVolumesAvailable)), "False", "ClaimsLost", "default/lost")
		})
		Must(t, restored.Delete(t.Context(), Await[corev1.PersistentVolumeClaim](t, restored.Cluster, "lost", nil)))
		Await(t, w.Cluster, deleted.Name, func(tenant *v1alpha1.Tenant) error {
			return Same(meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionVolumesAvailable), nil)
		})
	})

	t.Run("the identity survives a new UID and a rotation", func(t *testing.T) {
		w.sublet(t, "rotate "+deleted.Name)
		Must(t, Contains(w.sublet(t, "server restore --overwrite --tenant "+deleted.Name+" "+file), deleted.Name+": restored"))
	})

	t.Run("newer data stays recoverable after a second restore", func(t *testing.T) {
		overwritten.Put(t, "%s", newerSecret)
		volume := w.bindNewVolume(t, overwritten, "newer", "persistentVolumeReclaimPolicy: Delete")
		overwritten.Put(t, "{%s, metadata: {name: nightly}, spec: {source: {persistentVolumeClaimName: newer}}}", volumeSnapshotType)
		hostSnapshot := Await[snapshotv1.VolumeSnapshot](t, w.Cluster, onHost(overwritten, "nightly"), nil)
		undo := parseUndoCommand(t, w.sublet(t, "server restore --overwrite --tenant "+overwritten.Name+" "+file))
		Await[snapshotv1.VolumeSnapshot](t, overwritten.Cluster, "nightly", nil)
		w.waitForBothBindings(t, overwritten, "newer", volume)
		w.sublet(t, "server restore --overwrite --tenant "+overwritten.Name+" "+file)
		AwaitGone[corev1.Secret](t, overwritten.Cluster, "newer")
		Must(t, Contains(w.sublet(t, "undo-restore "+overwritten.Name), strings.Fields(undo)[2]))
		Must(t, Contains(w.shell(t).Try(t, program(), "undo-restore", overwritten.Name, "unknown").Err, "nothing was changed", `"unknown"`))
		w.sublet(t, undo)
		requireNewerSecret(t, overwritten)
		w.waitForBothBindings(t, overwritten, "newer", volume)
		own := Await[snapshotv1.VolumeSnapshot](t, overwritten.Cluster, "nightly", nil)
		Await(t, w.Cluster, onHost(overwritten, "nightly"), func(host *snapshotv1.VolumeSnapshot) error {
			return errors.Join(Same(host.UID, hostSnapshot.UID), Same(translate.OriginUID(host), own.UID))
		})
	})

	t.Run("a protected tenant is not overwritten", func(t *testing.T) {
		overwritten.Put(t, "%s", newerSecret)
		Edit(t, w.Cluster, overwritten.Name, "", func(tenant *v1alpha1.Tenant) { tenant.Spec.Protected = true })
		defer Edit(t, w.Cluster, overwritten.Name, "", func(tenant *v1alpha1.Tenant) { tenant.Spec.Protected = false })
		result := tryRestore(t, "--overwrite --tenant "+overwritten.Name)
		Must(t, errors.Join(Same(result.Code, 1), Contains(result.Err, "spec.protected")))
		requireNewerSecret(t, overwritten)
	})

	t.Run("an invalid object changes nothing", func(t *testing.T) {
		var backup strings.Builder
		live := Await[v1alpha1.Tenant](t, w.Cluster, overwritten.Name, nil)
		Must(t, archive.Write(&backup, archive.Header{}, func(add func(archive.Item) error) error {
			return errors.Join(add(archive.Item{Tenant: &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: live.Name, UID: live.UID}, Spec: live.Spec}}),
				add(archive.Item{Entry: &archive.Entry{Key: "builtin/pods/default/x", Value: []byte(stored("Pod", "x", `"spec": {}`))}}))
		}))
		Must(t, Contains(w.shell(t).Try(t, program(), "server", "restore", "--overwrite", write(t, backup.String())).Err, "builtin/pods/default/x", "spec.containers"))
		requireNewerSecret(t, overwritten)
	})

	t.Run("a restore waits for its own acknowledgement", func(t *testing.T) {
		// The policy keeps the first restore's Ready condition in the status.
		w.Put(t, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: stale-status}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [sublet.dev], apiVersions: ["*"], operations: [UPDATE], resources: [tenants/status], resourceNames: [%s]}]}
  validations: [{expression: "object.status.endpoint != 'probe' && !oldObject.status.conditions.exists(c, c.reason == 'Restoring')"}]
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: stale-status}, spec: {policyName: stale-status, validationActions: [Deny]}}`, repeated.Name)
		probe := client.RawPatch(types.MergePatchType, []byte(`{"status": {"endpoint": "probe"}}`))
		Eventually(t, func() error {
			return Contains(fmt.Sprint(w.Status().Patch(t.Context(), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: repeated.Name}}, probe, client.DryRunAll)), "stale-status")
		})
		args := []string{"server", "restore", "--overwrite", "--tenant", repeated.Name, file}
		w.shell(t).Run(t, program(), args...)
		repeated.Put(t, "%s", newerSecret)
		second := w.shell(t).Start(t, "The backup is from", program(), args...)
		runPod(t, w.NewTenant(t, ""), "barrier") // This takes much longer than a restore that does not wait.
		Must(t, Holds(!strings.Contains(second.Output(), ": restored"), "the restore did not wait: %s", second.Output()))
		Must(t, w.Delete(t.Context(), &webhookv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: "stale-status"}}))
		Eventually(t, func() error { return Contains(second.Output(), ": restored") })
		AwaitGone[corev1.Secret](t, repeated.Cluster, "newer")
	})

	// The remaining subtests share one restart of the server, on a store with one unreadable record and three lost tenants.
	damaged, lost, rotated, impostor := w.NewTenant(t, ""), w.NewTenant(t, ""), w.NewTenant(t, "mode: Gateway"), w.NewTenant(t, "")
	lost.Put(t, "%s", keptSecret)
	w.sublet(t, "server backup "+file)
	live := map[*Tenant]*v1alpha1.Tenant{}
	for _, tenant := range []*Tenant{damaged, lost, rotated, impostor, overwritten, repeated} {
		live[tenant] = Await[v1alpha1.Tenant](t, w.Cluster, tenant.Name, nil)
	}
	w.deleteTenantAndWait(t, repeated.Name)
	var keptEntries, deletedEntries []store.Entry
	var formatOneBackup strings.Builder
	w.editStore(t, func(data *store.Store) {
		keptEntries, deletedEntries = listSealedEntries(t, data.Space(live[overwritten].UID+".replaced")), listSealedEntries(t, data.Space(live[repeated].UID+".replaced"))
		Must(t, archive.Write(&formatOneBackup, archive.Header{}, func(add func(archive.Item) error) error {
			return errors.Join(
				exportWithoutUID(t, data.Space(live[lost].UID), live[lost], false, add),
				exportWithoutUID(t, data.Space(live[rotated].UID), live[rotated], true, add),
				exportWithoutUID(t, data.Space(live[lost].UID), live[impostor], false, add))
		}))
		for _, tenant := range []*Tenant{lost, rotated, impostor} {
			Must(t, data.Space(live[tenant].UID).Purge(t.Context(), ""))
		}
		record, err := data.Space(live[damaged].UID).Get(t.Context(), "meta/tenant")
		Must(t, err)
		record.Value = []byte("{")
		_, _, err = data.Space(live[damaged].UID).Put(t.Context(), record)
		Must(t, err)
	})

	t.Run("replaced data is encrypted, and is deleted with its tenant", func(t *testing.T) {
		Must(t, errors.Join(Holds(len(keptEntries) > 0, "no replaced data is stored"), Same(len(deletedEntries), 0)))
		for _, entry := range keptEntries {
			Must(t, Holds(strings.HasPrefix(string(entry.Value), "sublet:sealed:"), "%s is not encrypted", entry.Key))
		}
	})

	t.Run("a failed store read changes nothing", func(t *testing.T) {
		result := tryRestore(t, "--tenant "+damaged.Name)
		after := Await[v1alpha1.Tenant](t, w.Cluster, damaged.Name, nil)
		Must(t, errors.Join(Same(result.Code, 1), Contains(result.Err, "record"), Same(after.Annotations["sublet.dev/edition"], live[damaged].Annotations["sublet.dev/edition"])))
	})

	t.Run("after the loss of the store, host objects identify the tenants of a backup without UIDs", func(t *testing.T) {
		output := w.sublet(t, "server restore "+write(t, formatOneBackup.String()))
		Must(t, Contains(output, lost.Name+": restored", rotated.Name+": restored", impostor.Name+": left as it is: a different tenant"))
		hasKeptSecret(t, lost.Cluster)
	})
}

func listSealedEntries(t *testing.T, space *store.Space) (entries []store.Entry) {
	t.Helper()
	_, err := space.Each(t.Context(), "", 0, func(entry store.Entry) error {
		entries = append(entries, entry)
		return nil
	})
	Must(t, err)
	return entries
}

// exportWithoutUID adds the entries of space to a backup as the data of tenant, as format 1 did.
// With replaceCA the record has another CA, as in a backup from before a rotation.
func exportWithoutUID(t *testing.T, space *store.Space, tenant *v1alpha1.Tenant, replaceCA bool, add func(archive.Item) error) error {
	t.Helper()
	Must(t, add(archive.Item{Tenant: &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: tenant.Name}, Spec: tenant.Spec}}))
	return controlplane.Export(t.Context(), space, func(entry store.Entry) error {
		if entry.Key == "meta/tenant" && replaceCA {
			authority, err := pki.NewAuthority(tenant.Name, time.Now())
			Must(t, err)
			patch, err := json.Marshal(map[string]map[string]pki.Pair{"identity": {"ca": authority}})
			Must(t, err)
			entry.Value, err = jsonpatch.MergePatch(entry.Value, patch)
			Must(t, err)
		}
		return add(archive.Item{Entry: &archive.Entry{Key: entry.Key, Value: entry.Value}})
	})
}

func TestSnapshotOverwriteIsRecoverable(t *testing.T) {
	t.Parallel()
	tenant := tenantWithDisks(t, withDisks)
	empty := shared.sublet(t, "snapshot "+tenant.Name+" -")
	withData := forge(t, empty, func(m *archive.Manifest) { m.Volumes = []archive.Claim{{Namespace: "default", Name: "data"}} },
		map[string]string{claimKey: stored("PersistentVolumeClaim", "data", strings.Replace(storedClaim, "gold", "disks", 1))})
	volume := shared.bindNewVolume(t, tenant, "data", "persistentVolumeReclaimPolicy: Delete")
	tenant.Put(t, "%s\n---\n%s", newerSecret, formatClaimPod("web", false))
	pod := tenant.ReadyPod(t, "web")

	expired := write(t, "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, spec: {ttl: 1s}}")
	created := Await[v1alpha1.Tenant](t, shared.Cluster, tenant.Name, nil).CreationTimestamp
	Eventually(t, func() error { return Holds(shared.clock.Since(created.Time) > time.Second, "the TTL has not elapsed") })
	Must(t, Contains(trySublet(t, "restore", "--overwrite", tenant.Name, write(t, empty), "-f", expired).Err, "nothing was changed", "spec.ttl"))

	// No provisioner runs here, so the restore blocks after it has replaced the objects and the claim.
	shared.shell(t).Start(t, "Filling the volume", program(), "restore", "--overwrite", tenant.Name, write(t, withData)).Stop(syscall.SIGKILL)
	Must(t, Same(Await[corev1.PersistentVolume](t, shared.Cluster, volume, nil).Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain))
	undo := parseUndoCommand(t, trySublet(t, "restore", "--overwrite", tenant.Name, write(t, empty)).Err)
	AwaitGone[corev1.Secret](t, tenant.Cluster, "newer")
	Await(t, tenant.Cluster, volume, func(own *corev1.PersistentVolume) error { return Same(own.Status.Phase, corev1.VolumeReleased) })

	// The undo has to release a claim that has the same name and another volume.
	otherVolume := shared.bindNewVolume(t, tenant, "data", "persistentVolumeReclaimPolicy: Delete")
	redo := parseUndoCommand(t, trySublet(t, strings.Fields(undo)...).Err)
	requireNewerSecret(t, tenant)
	shared.waitForBothBindings(t, tenant, "data", volume)
	Must(t, Same(tenant.ReadyPod(t, "web").UID, pod.UID))

	shared.sublet(t, redo)
	shared.waitForBothBindings(t, tenant, "data", otherVolume)
}
