package tenant

import (
	"context"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/translate"
)

// isReleased reports whether volume has outlasted its claim, and is retained.
func isReleased(volume *corev1.PersistentVolume) bool {
	return volume.Status.Phase == corev1.VolumeReleased && volume.Spec.ClaimRef != nil && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain
}

func isFromView(volume *corev1.PersistentVolume, view translate.View) bool {
	return strings.HasPrefix(volume.Spec.ClaimRef.Namespace, view.NamespacePrefix())
}

// sumReleasedVolumes returns what the retained volumes of a Gateway tenant's deleted claims take of its quota.
func (s *scope) sumReleasedVolumes(ctx context.Context, view translate.View) (corev1.ResourceList, error) {
	volumes := &corev1.PersistentVolumeList{}
	if err := s.Client.List(ctx, volumes, client.MatchingFields{releasedIndex: "true"}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	var retained []quota.RetainedVolume
	for _, volume := range volumes.Items {
		if isFromView(&volume, view) {
			retained = append(retained, quota.RetainedVolume{Volume: &volume})
		}
	}
	return quota.SumRetainedUsage(retained), nil
}

// releasedIndex finds the volumes that isReleased accepts.
const releasedIndex = "released"

func indexByReleased(volume client.Object) []string {
	return []string{strconv.FormatBool(isReleased(volume.(*corev1.PersistentVolume)))}
}

// findVolumeOwner returns the Gateway tenant that a released volume counts toward, if there is one.
func (r *Reconciler) findVolumeOwner(_ context.Context, object client.Object) []reconcile.Request {
	volume := object.(*corev1.PersistentVolume)
	if !isReleased(volume) {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, running := range r.instances {
		if isFromView(volume, translate.NewView(name, running.uid)) {
			return []reconcile.Request{request(name)}
		}
	}
	return nil
}
