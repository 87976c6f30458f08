package integration

import (
	"errors"
	"fmt"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

// In these tests the host has no storage driver, so the test does what one would.

const withDisks = "classes: {storage: [disks]}"

func addDisks(t *testing.T) {
	t.Helper()
	shared.addDiskClasses(t)
}

func (w *world) addDiskClasses(t *testing.T) {
	t.Helper()
	w.Put(t, `
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: disks}, provisioner: example.com/disks, allowVolumeExpansion: true, parameters: {key: secret}}
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: gold}, provisioner: example.com/disks}`)
}

func tenantWithDisks(t *testing.T, spec string) *Tenant {
	t.Helper()
	addDisks(t)
	tenant := shared.NewTenant(t, spec)
	Await[storagev1.StorageClass](t, tenant.Cluster, "disks", nil)
	return tenant
}

func claimYAML(name, size, spec string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: %s}\nspec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: %s}}, %s}", name, size, spec)
}

// provision makes a retained host volume for a new claim, and returns its name once the claim is bound.
func provision(t *testing.T, tenant *Tenant, name string) string {
	t.Helper()
	return shared.createBoundClaim(t, tenant, name, corev1.PersistentVolumeReclaimRetain)
}

// createBoundClaim creates the claim NAME or NAMESPACE/NAME with a host volume, and returns the volume's name once the claim is bound.
func (w *world) createBoundClaim(t *testing.T, tenant *Tenant, name string, policy corev1.PersistentVolumeReclaimPolicy) string {
	t.Helper()
	tenant.Put(t, "%s", claimYAML(Key(name).Name+", namespace: "+Key(name).Namespace, "1Gi", ""))
	volume := w.bindHostClaim(t, onHost(tenant, name), policy)
	waitForBinding(t, tenant.Cluster, name, volume)
	return volume
}

// bindHostClaim creates a volume for a host claim, and returns its name.
func (w *world) bindHostClaim(t *testing.T, name string, policy corev1.PersistentVolumeReclaimPolicy) string {
	t.Helper()
	host := Await(t, w.Cluster, name, func(claim *corev1.PersistentVolumeClaim) error {
		return Holds(claim.DeletionTimestamp == nil, "claim %s is being deleted", name)
	})
	volume := "pvc-" + string(host.UID)
	w.Put(t, `
apiVersion: v1
kind: PersistentVolume
metadata: {name: %s, annotations: {pv.kubernetes.io/provisioned-by: example.com/disks}}
spec:
  storageClassName: disks
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Gi}
  persistentVolumeReclaimPolicy: %s
  csi: {driver: example.com, volumeHandle: hidden}
  claimRef: {namespace: %s, name: %s, uid: %s}`, volume, policy, host.Namespace, host.Name, host.UID)
	return volume
}

func waitForBinding(t *testing.T, c *Cluster, name, volume string) *corev1.PersistentVolumeClaim {
	t.Helper()
	return Await(t, c, name, func(claim *corev1.PersistentVolumeClaim) error {
		return errors.Join(Same(claim.Status.Phase, corev1.ClaimBound), Same(claim.Spec.VolumeName, volume), Same(claim.DeletionTimestamp == nil, true))
	})
}

func TestClaimsGrow(t *testing.T) {
	t.Parallel()
	tenant := tenantWithDisks(t, withDisks)
	volume, bigger := provision(t, tenant, "data"), resource.MustParse("2Gi")
	tenant.Put(t, "%s", claimYAML("data", "2Gi", ""))
	Await(t, shared.Cluster, onHost(tenant, "data"), func(host *corev1.PersistentVolumeClaim) error {
		return Same(*host.Spec.Resources.Requests.Storage(), bigger)
	})
	Edit(t, shared.Cluster, volume, "", func(host *corev1.PersistentVolume) { host.Spec.Capacity[corev1.ResourceStorage] = bigger })
	Edit(t, shared.Cluster, onHost(tenant, "data"), "status", func(host *corev1.PersistentVolumeClaim) { host.Status.Capacity[corev1.ResourceStorage] = bigger })
	Await(t, tenant.Cluster, "data", func(claim *corev1.PersistentVolumeClaim) error { return Same(*claim.Status.Capacity.Storage(), bigger) })
	Await(t, tenant.Cluster, volume, func(own *corev1.PersistentVolume) error { return Same(*own.Spec.Capacity.Storage(), bigger) })
}

func TestOnlyGrantedStorageIsUsed(t *testing.T) {
	t.Parallel()
	tenant := tenantWithDisks(t, withDisks)
	Must(t, Same(tenant.Names(t, &storagev1.StorageClassList{}), []string{"disks"}))
	Must(t, Same(Await[storagev1.StorageClass](t, tenant.Cluster, "disks", nil).Parameters, nil))
	tenant.Put(t, "%s", claimYAML("greedy", "1Gi", "storageClassName: gold"))
	awaitEvent(t, tenant, "NoHostStorage", `"gold"`)

	// Taking the class back destroys no data.
	provision(t, tenant, "data")
	shared.Put(t, tenantYAML, tenant.Name, "sync: {disabled: [PersistentVolumeClaim]}")
	AwaitGone[storagev1.StorageClass](t, tenant.Cluster, "disks")
	runPod(t, tenant, "proof-that-it-syncs")
	Must(t, Same(shared.Names(t, &corev1.PersistentVolumeClaimList{}, client.InNamespace(tenant.HostNamespace)), []string{onHost(tenant, "data")}))
}

// It is not parallel: the host would first delete the namespaces of all the other tests' tenants.
func TestRetainedDataIsOnlyItsTenants(t *testing.T) {
	owner, other := tenantWithDisks(t, withDisks), tenantWithDisks(t, withDisks)
	volume := provision(t, owner, "data")
	Must(t, shared.Delete(t.Context(), Await[v1alpha1.Tenant](t, shared.Cluster, owner.Name, nil)))
	AwaitGone[v1alpha1.Tenant](t, shared.Cluster, owner.Name)
	before := Await(t, shared.Cluster, volume, func(host *corev1.PersistentVolume) error { return Same(host.Status.Phase, corev1.VolumeReleased) })

	shared.Put(t, tenantYAML, owner.Name, withDisks)
	for _, thief := range []*Tenant{other, shared.Tenant(t, owner.Name)} {
		Must(t, Same(thief.Names(t, &corev1.PersistentVolumeList{}), nil))
		thief.Put(t, `
apiVersion: v1
kind: PersistentVolume
metadata: {name: %s, annotations: {sublet.dev/tenant-uid: %s}}
spec: {storageClassName: disks, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /}}
---
%s`, volume, before.Annotations[v1alpha1.TenantUIDAnnotation], claimYAML("data", "1Gi", "volumeName: "+volume))
		Await(t, thief.Cluster, "data", func(claim *corev1.PersistentVolumeClaim) error { return Same(claim.Status.Phase, corev1.ClaimBound) })
		thief.Put(t, "%s", podYAML("reader", "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]"))
		awaitEvent(t, thief, "FailedScheduling", `persistentvolumeclaim "data" not found`)
	}
	Must(t, Same(Await[corev1.PersistentVolume](t, shared.Cluster, volume, nil), before))
}

const volumeSnapshotType = "apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshot"

// addSnapshotAPI gives the host VolumeSnapshots, and the class "quick".
func (w *world) addSnapshotAPI(t *testing.T) {
	t.Helper()
	for plural, names := range map[string]string{
		"volumesnapshots": "kind: VolumeSnapshot}, scope: Namespaced", "volumesnapshotclasses": "kind: VolumeSnapshotClass}, scope: Cluster",
	} {
		w.Put(t, `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %s.snapshot.storage.k8s.io, annotations: {api-approved.kubernetes.io: unapproved}}
spec: {group: snapshot.storage.k8s.io, names: {plural: %[1]s, %s,
  versions: [{name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}`, plural, names)
	}
	w.Put(t, "{%sClass, metadata: {name: quick}, driver: example.com, deletionPolicy: Delete}", volumeSnapshotType)
}

func TestSnapshots(t *testing.T) {
	t.Parallel()
	shared.addSnapshotAPI(t)
	tenant := tenantWithDisks(t, "classes: {storage: [disks], snapshot: [quick]}")
	provision(t, tenant, "data")
	tenant.Put(t, "{%s, metadata: {name: backup}, spec: {source: {persistentVolumeClaimName: data}}}", volumeSnapshotType)
	host := Await[snapshotv1.VolumeSnapshot](t, shared.Cluster, onHost(tenant, "backup"), nil)
	Must(t, errors.Join(Same(*host.Spec.VolumeSnapshotClassName, "quick"), Same(*host.Spec.Source.PersistentVolumeClaimName, Key(onHost(tenant, "data")).Name)))
	Edit(t, shared.Cluster, onHost(tenant, "backup"), "status", func(host *snapshotv1.VolumeSnapshot) {
		host.Status = &snapshotv1.VolumeSnapshotStatus{ReadyToUse: new(true)}
	})
	own := Await(t, tenant.Cluster, "backup", func(own *snapshotv1.VolumeSnapshot) error {
		return Holds(own.Status != nil && *own.Status.ReadyToUse, "not ready")
	})

	tenant.Put(t, "%s", claimYAML("restored", "1Gi", "dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: backup}"))
	Must(t, Same(Await[corev1.PersistentVolumeClaim](t, shared.Cluster, onHost(tenant, "restored"), nil).Spec.DataSource.Name, host.Name))
	tenant.Put(t, "{%s, metadata: {name: stolen}, spec: {source: {volumeSnapshotContentName: theirs}}}", volumeSnapshotType)
	awaitEvent(t, tenant, "HostRefused", "VolumeSnapshotContent")
	Must(t, tenant.Delete(t.Context(), own))
	AwaitGone[snapshotv1.VolumeSnapshot](t, shared.Cluster, onHost(tenant, "backup"))
}
