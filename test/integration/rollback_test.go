package integration

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

// copyStore copies the store of a stopped server from one data directory of the test environment to another.
func (w *world) copyStore(t *testing.T, from, to string) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Join(w.dir, to), 0o700))
	Shell{}.Run(t, "cp", "-a", filepath.Join(w.dir, from, "store"), filepath.Join(w.dir, to))
}

func TestAnOlderStoreDeletesNoData(t *testing.T) {
	t.Parallel()
	const group, policy = "rollback.example.com", corev1.PersistentVolumeReclaimDelete
	w, database := ownWorld(t), customKind{group + "/v1", "Database"}
	w.addDiskClasses(t)
	w.addSnapshotAPI(t)
	w.Put(t, databaseCRD, group, "")
	tenant := w.NewTenant(t, "classes: {storage: [disks], snapshot: [quick]}, "+databaseSpec(group, "spec.size"))
	Await[storagev1.StorageClass](t, tenant.Cluster, "disks", nil)
	volumes := map[string]string{"old": w.createBoundClaim(t, tenant, "old", policy)}
	w.createBoundClaim(t, tenant, "recreated", policy)
	deleted := w.AwaitReason(t, w.NewTenant(t, "").Name, v1alpha1.ReasonRunning)
	Must(t, w.stop())
	w.copyStore(t, "data", "older")
	Must(t, errors.Join(w.serve("data"), w.Delete(t.Context(), deleted)))
	isRolledBack := func(host *v1alpha1.Tenant) bool {
		return meta.IsStatusConditionTrue(host.Status.Conditions, "StoreRolledBack")
	}

	Must(t, tenant.Delete(t.Context(), Await[corev1.PersistentVolumeClaim](t, tenant.Cluster, "recreated", nil)))
	AwaitGone[corev1.PersistentVolumeClaim](t, w.Cluster, onHost(tenant, "recreated"))
	tenant.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: work}}")
	for _, name := range []string{"recreated", "work/new"} {
		volumes[name] = w.createBoundClaim(t, tenant, name, policy)
	}
	tenant.Put(t, "{%s, metadata: {name: backup}, spec: {source: {persistentVolumeClaimName: old}}}\n---\n%s", volumeSnapshotType, database.yaml("db", "size: 1"))
	hostSnapshot := Await[snapshotv1.VolumeSnapshot](t, w.Cluster, onHost(tenant, "backup"), nil)
	hostDatabase := database.await(t, w.Cluster, onHost(tenant, "db"), "spec", "size: 1")
	Must(t, Same(isRolledBack(w.AwaitReason(t, tenant.Name, v1alpha1.ReasonRunning)), false))
	AwaitGone[v1alpha1.Tenant](t, w.Cluster, deleted.Name)

	Must(t, errors.Join(w.stop(), w.serve("older")))
	for name, volume := range volumes {
		waitForBinding(t, w.Cluster, onHost(tenant, name), volume)
		waitForBinding(t, tenant.Cluster, name, volume)
	}
	Eventually(t, func() error { return tenant.List(t.Context(), &snapshotv1.VolumeSnapshotList{}) })
	recovered := Await[snapshotv1.VolumeSnapshot](t, tenant.Cluster, "backup", nil)
	Must(t, errors.Join(Same(*recovered.Spec.Source.PersistentVolumeClaimName, "old"),
		Same(Await[snapshotv1.VolumeSnapshot](t, w.Cluster, onHost(tenant, "backup"), nil).UID, hostSnapshot.UID)))
	awaitEvent(t, tenant, "KeptOnHost", "Database")
	tenant.Put(t, "%s", database.yaml("db", "size: 2"))
	Must(t, Same(database.await(t, w.Cluster, onHost(tenant, "db"), "spec", "size: 2").GetUID(), hostDatabase.GetUID()))
	Await(t, w.Cluster, tenant.Name, func(host *v1alpha1.Tenant) error { return Same(isRolledBack(host), true) })

	// A deletion by the tenant still reaches the host.
	for _, object := range []client.Object{
		recovered, database.await(t, tenant.Cluster, "db", "spec", "size: 2"), Await[corev1.PersistentVolumeClaim](t, tenant.Cluster, "work/new", nil),
	} {
		Must(t, tenant.Delete(t.Context(), object))
	}
	AwaitGone[snapshotv1.VolumeSnapshot](t, w.Cluster, onHost(tenant, "backup"))
	database.awaitGone(t, w.Cluster, onHost(tenant, "db"))
	AwaitGone[corev1.PersistentVolumeClaim](t, w.Cluster, onHost(tenant, "work/new"))

	Must(t, errors.Join(Contains(w.shell(t).Try(t, program(), "doctor").Out, "older copy"), w.stop()))
	Must(t, Same(w.countStoreKeys(t, "older", deleted.UID), []int{0}))
}
