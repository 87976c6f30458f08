package tenant

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// restoredContent restores a tenant's own earlier data, from a backup or a checkpoint. Unlike
// a snapshot's, that data has the tenant's keys, and its claims name volumes of the host.
type restoredContent struct {
	*restoreJob
	data entries
	// savedUID is the UID that the Tenant had when data was saved.
	savedUID types.UID

	claims []*corev1.PersistentVolumeClaim
	// hostVolumes has the names of the volumes in data that stand for the host's.
	hostVolumes sets.Set[string]
	// warnings name the claims whose volumes are gone.
	warnings []string
}

func newRestoredContent(job *restoreJob, data entries, savedUID types.UID) *restoredContent {
	return &restoredContent{restoreJob: job, data: data, savedUID: savedUID, hostVolumes: sets.New[string]()}
}

// noteObject must see every object in data before the job runs.
func (c *restoredContent) noteObject(object client.Object) {
	switch object := object.(type) {
	case *corev1.PersistentVolumeClaim:
		c.claims = append(c.claims, object)
	case *corev1.PersistentVolume:
		if translate.IsStandIn(object) {
			c.hostVolumes.Insert(object.Name)
		}
	}
}

// prepareClaims lets each restored claim bind the volume that it names, and records those whose volumes are gone.
// Host claims that are not in the way stay, for the syncer to import into the tenant.
func (c *restoredContent) prepareClaims(ctx context.Context) error {
	if c.tenant.Spec.Mode == v1alpha1.ModeGateway {
		return nil
	}
	conflicting := sets.New[string]()
	for _, claim := range c.claims {
		if claim.DeletionTimestamp != nil || !c.hostVolumes.Has(claim.Spec.VolumeName) && claim.Status.Phase != corev1.ClaimLost {
			continue
		}
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return c.prepareClaim(ctx, claim, conflicting) })
		if err != nil {
			return err
		}
	}
	if err := c.retainNewerVolumes(ctx); err != nil {
		return err
	}
	if conflicting.Len() == 0 && c.state != undoingRestore {
		return nil
	}
	if err := c.deleteHostObjects(ctx, &corev1.PodList{}, translate.HelperLabel, nil); err != nil {
		return err
	}
	err := c.deleteHostObjects(ctx, &corev1.PodList{}, translate.NameKey, func(pod client.Object) bool {
		return !slices.ContainsFunc(translate.References(pod.(*corev1.Pod)), func(reference translate.Reference) bool {
			return reference.Kind == translate.KindClaim && conflicting.Has(reference.Name)
		})
	})
	if err != nil {
		return err
	}
	return c.deleteHostObjects(ctx, &corev1.PersistentVolumeClaimList{}, translate.NameKey, func(host client.Object) bool {
		return !conflicting.Has(host.GetName()) && !c.isPartiallyFilled(host)
	})
}

// retainNewerVolumes is for a Dedicated tenant that names its own image. An earlier release deletes the host claims that the data lacks.
func (c *restoredContent) retainNewerVolumes(ctx context.Context) error {
	if !c.delegates(c.tenant) || c.tenant.Spec.Dedicated.Image == "" {
		return nil
	}
	restored := sets.New[types.UID]()
	for _, claim := range c.claims {
		restored.Insert(claim.UID)
	}
	hostClaims := &corev1.PersistentVolumeClaimList{}
	if err := c.Live.List(ctx, hostClaims, client.InNamespace(c.tenant.HostNamespaceName()), client.HasLabels{translate.NameKey}); err != nil {
		return err
	}
	for _, host := range hostClaims.Items {
		if restored.Has(translate.OriginUID(&host)) {
			continue
		}
		if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return c.retainVolume(ctx, &host) }); err != nil {
			return err
		}
	}
	return nil
}

// prepareClaim adds to conflicting the name of a host claim that has another volume than claim.
func (c *restoredContent) prepareClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim, conflicting sets.Set[string]) error {
	host, volume := &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{}
	hostKey := client.ObjectKey{Namespace: c.tenant.HostNamespaceName(), Name: translate.Name(claim.Namespace, claim.Name)}
	if err := c.Live.Get(ctx, hostKey, host); client.IgnoreNotFound(err) != nil {
		return err
	}
	if claim.Spec.VolumeName != "" {
		if err := c.Live.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, volume); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	hasVolume := volume.UID != "" && host.Spec.VolumeName == volume.Name
	switch {
	case hasVolume && host.DeletionTimestamp == nil && translate.OriginUID(host) == claim.UID:
		return nil
	case hasVolume && host.DeletionTimestamp == nil:
		metav1.SetMetaDataAnnotation(&host.ObjectMeta, translate.UIDKey, string(claim.UID))
		return c.Live.Update(ctx, host)
	case hasVolume && volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID == host.UID:
		conflicting.Insert(host.Name) // It is being deleted, and its volume can still be retained.
		return nil
	case !c.isRetainedFor(volume, hostKey):
		outcome := "has lost its data: its volume is not on this host."
		if host.Spec.VolumeName != "" && host.Spec.VolumeName != claim.Spec.VolumeName && host.DeletionTimestamp == nil {
			outcome = "keeps its newer volume: the one that it had is not on this host."
		}
		c.warnings = append(c.warnings, fmt.Sprintf("warning: the claim %s %s", cache.MetaObjectToName(claim), outcome))
		return nil
	}
	if host.UID != "" {
		conflicting.Insert(host.Name)
	}
	if volume.Annotations[v1alpha1.TenantUIDAnnotation] == string(c.tenant.UID) {
		return nil
	}
	metav1.SetMetaDataAnnotation(&volume.ObjectMeta, v1alpha1.TenantUIDAnnotation, string(c.tenant.UID))
	return c.Live.Update(ctx, volume)
}

// isRetainedFor reports whether volume is a retained volume of this tenant that the host claim at hostKey may bind.
// It goes by the host's annotation, since a tenant can write any volume name into its own objects.
func (c *restoredContent) isRetainedFor(volume *corev1.PersistentVolume, hostKey client.ObjectKey) bool {
	owner, claim := types.UID(volume.Annotations[v1alpha1.TenantUIDAnnotation]), volume.Spec.ClaimRef
	return owner != "" && (owner == c.tenant.UID || owner == c.savedUID) &&
		volume.DeletionTimestamp == nil && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain &&
		claim != nil && claim.Namespace == hostKey.Namespace && (claim.Name == hostKey.Name || volume.Status.Phase != corev1.VolumeBound)
}

// storeEntries replaces the tenant's data. A pod that is missing on the host would be taken to have ended,
// so it is reset to Pending if this restore or the one that is being undone is the reason.
func (c *restoredContent) storeEntries(ctx context.Context) error {
	resetMissingPods, hostPods := isCreatedByRestore(c.tenant) || c.state == undoingRestore, &corev1.PodList{}
	if resetMissingPods {
		if err := c.Live.List(ctx, hostPods, client.InNamespace(c.tenant.HostNamespaceName()), client.HasLabels{translate.NameKey}); err != nil {
			return err
		}
	}
	syncedPods := sets.New[types.UID]()
	for _, pod := range hostPods.Items {
		syncedPods.Insert(translate.OriginUID(&pod))
	}
	err := c.replaceData(ctx, c.tenant, c.edited(c.data, func(object client.Object) controlplane.Verdict {
		if pod, ok := object.(*corev1.Pod); ok && resetMissingPods && !syncedPods.Has(pod.UID) && controlplane.Rewind(pod) {
			return controlplane.Changed
		}
		return controlplane.Unchanged
	}))
	if err != nil {
		return err
	}
	stored, err := readRecord(ctx, c.Store.Space(c.tenant.UID))
	if err == nil && stored != nil {
		c.ports.Reserve(string(c.tenant.UID), stored.API.Port, stored.DNS.Port)
	}
	return err
}

// describeOutcome says what the restore could not bring back, and how to revert it.
func (c *restoredContent) describeOutcome() (sentences []string) {
	sentences = slices.Sorted(slices.Values(c.warnings))
	if c.tenant.Spec.Mode == v1alpha1.ModeGateway && isCreatedByRestore(c.tenant) {
		sentences = append(sentences, "warning: its namespaces, workloads and claims were objects of the host, which a backup does not have.")
	} else if c.tenant.Spec.Mode == v1alpha1.ModeGateway {
		sentences = append(sentences, "Its namespaced objects, except for RBAC, are the host's, and are unchanged.")
	}
	return append(sentences, c.describeRecovery()...)
}
