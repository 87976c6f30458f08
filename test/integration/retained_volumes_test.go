package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

// releaseVolume creates and deletes a claim, and returns the name of its retained volume.
func releaseVolume(t *testing.T, tenant *Tenant, claim string) string {
	t.Helper()
	volume := provision(t, tenant, claim)
	Must(t, tenant.Delete(t.Context(), Await[corev1.PersistentVolumeClaim](t, tenant.Cluster, claim, nil)))
	for _, c := range []*Cluster{shared.Cluster, tenant.Cluster} {
		Await(t, c, volume, func(released *corev1.PersistentVolume) error {
			return Same(released.Status.Phase, corev1.VolumeReleased)
		})
	}
	return volume
}

func setClaimRef(t *testing.T, tenant *Tenant, volume string, ref *corev1.ObjectReference) {
	t.Helper()
	Edit(t, tenant.Cluster, volume, "", func(own *corev1.PersistentVolume) { own.Spec.ClaimRef = ref })
}

func TestAClaimMountsTheRetainedVolumeThatItIsBoundTo(t *testing.T) {
	t.Parallel()
	ref := &corev1.ObjectReference{Namespace: "default", Name: "new"}
	createClaim := func(t *testing.T, tenant *Tenant) { tenant.Put(t, "%s", claimYAML("new", "1Gi", "")) }
	for name, bind := range map[string]func(t *testing.T, tenant *Tenant, volume string){
		"claimRef names the claim": func(t *testing.T, tenant *Tenant, volume string) {
			setClaimRef(t, tenant, volume, ref)
			createClaim(t, tenant)
		},
		"claimRef is cleared": func(t *testing.T, tenant *Tenant, volume string) {
			setClaimRef(t, tenant, volume, nil)
			Await(t, tenant.Cluster, volume, func(own *corev1.PersistentVolume) error { return Same(own.Status.Phase, corev1.VolumeAvailable) })
			createClaim(t, tenant)
		},
		"the host claim exists first": func(t *testing.T, tenant *Tenant, volume string) {
			createClaim(t, tenant)
			Await[corev1.PersistentVolumeClaim](t, shared.Cluster, onHost(tenant, "new"), nil)
			setClaimRef(t, tenant, volume, ref)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tenant := tenantWithDisks(t, withDisks)
			volume := releaseVolume(t, tenant, "old")
			bind(t, tenant, volume)
			waitForBinding(t, tenant.Cluster, "new", volume)
			Await(t, shared.Cluster, onHost(tenant, "new"), func(host *corev1.PersistentVolumeClaim) error { return Same(host.Spec.VolumeName, volume) })
		})
	}
}

func TestRetainedVolumesCountTowardTheQuota(t *testing.T) {
	t.Parallel()
	const spec = withDisks + ", quota: {requests.storage: 1Gi}"
	t.Run("Virtual", func(t *testing.T) {
		t.Parallel()
		tenant := tenantWithDisks(t, spec)
		volume := releaseVolume(t, tenant, "first")
		Must(t, Fails(tenant.TryApply(t.Context(), claimYAML("second", "1Gi", "")), apierrors.IsForbidden))
		Await(t, shared.Cluster, tenant.Name, func(host *v1alpha1.Tenant) error {
			return Same(usedOf(host.Status.Quota.Used, corev1.ResourceRequestsStorage), "1Gi")
		})

		// A claim can bind the volume at a full quota, and is charged its capacity whatever it requests.
		setClaimRef(t, tenant, volume, nil)
		tenant.Put(t, "%s", claimYAML("small", "1Mi", "volumeName: "+volume))
		claim := waitForBinding(t, tenant.Cluster, "small", volume)
		waitForBinding(t, shared.Cluster, onHost(tenant, "small"), volume)
		Must(t, Fails(tenant.TryApply(t.Context(), claimYAML("second", "512Mi", "")), apierrors.IsForbidden))

		Edit(t, tenant.Cluster, volume, "", func(own *corev1.PersistentVolume) {
			own.Spec.PersistentVolumeReclaimPolicy = corev1.PersistentVolumeReclaimDelete
		})
		Must(t, tenant.Delete(t.Context(), claim))
		Eventually(t, func() error { return tenant.TryApply(t.Context(), claimYAML("second", "1Gi", "")) })
	})
	t.Run("Gateway", func(t *testing.T) {
		t.Parallel()
		addDisks(t)
		g := shared.newGateway(t, spec)
		g.Put(t, "%s", claimYAML("first", "1Gi", "storageClassName: disks"))
		volume := shared.bindHostClaim(t, g.onHost("first"), corev1.PersistentVolumeReclaimRetain)
		Must(t, g.Delete(t.Context(), waitForBinding(t, g.Cluster, "first", volume)))
		released := Await(t, shared.Cluster, volume, func(host *corev1.PersistentVolume) error { return Same(host.Status.Phase, corev1.VolumeReleased) })
		second := claimYAML("second", "1Gi", "storageClassName: disks")
		Await(t, shared.Cluster, "tenant."+g.Name, func(quota *v1alpha1.ClusterResourceQuota) error {
			return Same(usedOf(quota.Status.Hard, corev1.ResourceRequestsStorage), "0")
		})
		Must(t, Fails(g.TryApply(t.Context(), second), apierrors.IsForbidden))
		Must(t, shared.Delete(t.Context(), released))
		Eventually(t, func() error { return g.TryApply(t.Context(), second) })
	})
}
