package syncer

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

const volumeNamespaceIndex = "spec.claimRef.namespace"

func volumeNamespace(object client.Object) []string {
	if claim := object.(*corev1.PersistentVolume).Spec.ClaimRef; claim != nil {
		return []string{claim.Namespace}
	}
	return nil
}

func (t *Tenant) addVolumes() {
	t.watch(t.core.PersistentVolumes().Informer(), func(before, after client.Object) {
		if volume := either(after, before).(*corev1.PersistentVolume); translate.IsStandIn(volume) {
			t.queue.add(volumeSync{t}, cache.MetaObjectToName(volume))
		}
	})
}

// hostVolume returns a host volume that was last claimed from this tenant's
// namespace, and whether it is marked as this tenant's: an earlier one may have
// had a namespace of that name.
func (t *Tenant) hostVolume(ctx context.Context, name string) (_ *corev1.PersistentVolume, marked bool, _ error) {
	host := &corev1.PersistentVolume{}
	if err := t.host.Client.Get(ctx, client.ObjectKey{Name: name}, host); err != nil || host.Spec.ClaimRef == nil || host.Spec.ClaimRef.Namespace != t.namespace {
		return nil, false, client.IgnoreNotFound(err)
	}
	return host, t.standIns != nil || host.Annotations[v1alpha1.TenantUIDAnnotation] == string(t.uid), nil
}

// volumeSync gives a tenant a stand-in for each host volume that is its own.
type volumeSync struct{ *Tenant }

func (t volumeSync) sync(ctx context.Context, name cache.ObjectName) error {
	host, marked, err := t.hostVolume(ctx, name.Name)
	if err != nil {
		return err
	}
	defer t.cluster.RefreshUsage()
	have := lookup[*corev1.PersistentVolume](t.core.PersistentVolumes().Informer(), name)
	var claim *corev1.ObjectReference
	if host != nil {
		if claim, err = t.claimOf(ctx, host); err != nil {
			return err
		}
	}
	if claim == nil && !marked {
		return t.remove(ctx, have)
	}
	if !marked {
		if err := t.warden().EditVolume(ctx, VolumeEdit{Volume: host.Name}); err != nil {
			return err
		}
	}
	volumes, want := t.client().CoreV1().PersistentVolumes(), t.translator().Volume(host)
	if have == nil {
		// With its claim gone it shows as Released, so that nothing binds it by chance.
		want.Spec.ClaimRef = cmp.Or(claim, &corev1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: metav1.NamespaceDefault, Name: "deleted", UID: host.Spec.ClaimRef.UID})
		_, err := volumes.Create(ctx, want, metav1.CreateOptions{})
		return err
	}
	updated := have.DeepCopy()
	updated.Spec.Capacity, updated.Spec.PersistentVolumeReclaimPolicy = want.Spec.Capacity, want.Spec.PersistentVolumeReclaimPolicy
	if ref := have.Spec.ClaimRef; claim != nil && ref != nil && ref.UID != "" && ref.UID != claim.UID {
		// The host claim has been recovered under a new UID.
		if holder := lookup[*corev1.PersistentVolumeClaim](t.core.PersistentVolumeClaims().Informer(), cache.NewObjectName(claim.Namespace, claim.Name)); holder != nil && holder.UID == claim.UID {
			updated.Spec.ClaimRef = claim
		}
	}
	if !equality.Semantic.DeepEqual(have.Spec, updated.Spec) {
		_, err = volumes.Update(ctx, updated, metav1.UpdateOptions{})
	}
	return err
}

// claimOf returns the tenant's claim whose host copy holds the volume, if one does.
func (t volumeSync) claimOf(ctx context.Context, volume *corev1.PersistentVolume) (*corev1.ObjectReference, error) {
	host := &corev1.PersistentVolumeClaim{}
	if err := t.host.Client.Get(ctx, client.ObjectKey{Namespace: t.namespace, Name: volume.Spec.ClaimRef.Name}, host); err != nil || host.UID != volume.Spec.ClaimRef.UID {
		return nil, client.IgnoreNotFound(err)
	}
	origin := translate.Origin(host)
	if origin.Name == "" {
		return nil, nil
	}
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: origin.Namespace, Name: origin.Name, UID: translate.OriginUID(host)}, nil
}

func (t volumeSync) remove(ctx context.Context, volume *corev1.PersistentVolume) error {
	if volume == nil || !translate.IsStandIn(volume) {
		return nil
	}
	volumes := t.client().CoreV1().PersistentVolumes()
	// The data is gone, so there is nothing left to protect.
	if _, err := volumes.Patch(ctx, volume.Name, types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`), metav1.PatchOptions{}); err != nil {
		return client.IgnoreNotFound(err)
	}
	return client.IgnoreNotFound(volumes.Delete(ctx, volume.Name, metav1.DeleteOptions{}))
}

// reserveRetained points a retained host volume at the copy of the claim that the tenant has bound it to.
func (t *Tenant) reserveRetained(ctx context.Context, claim *corev1.PersistentVolumeClaim) (reserved bool, _ error) {
	host, marked, err := t.hostVolume(ctx, claim.Spec.VolumeName)
	if err != nil || !marked || claim.Status.Phase != corev1.ClaimBound {
		return false, err
	}
	if want, have := translate.Name(claim.Namespace, claim.Name), host.Spec.ClaimRef; have.Name != want || have.UID != "" {
		err = t.warden().EditVolume(ctx, VolumeEdit{Volume: host.Name, Claim: want})
	}
	return err == nil, err
}

// setReclaimPolicy changes the host's volume before the tenant's write is stored,
// so that the policy that the tenant sees is never a promise that is not kept.
func (t *Tenant) setReclaimPolicy(ctx context.Context, volume *corev1.PersistentVolume, dryRun bool) error {
	host, marked, err := t.hostVolume(ctx, volume.Name)
	if err != nil || !marked {
		return err
	}
	return t.warden().EditVolume(ctx, VolumeEdit{Volume: host.Name, Policy: volume.Spec.PersistentVolumeReclaimPolicy, DryRun: dryRun})
}
