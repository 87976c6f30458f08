package tenant

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// isDoomed spares a protected Tenant. The host's policy refuses to delete one, but deleting the CRD gets around that.
func isDoomed(tenant *v1alpha1.Tenant) bool {
	return tenant.DeletionTimestamp != nil && !tenant.Spec.Protected
}

func (s *scope) addFinalizer(ctx context.Context) error {
	return s.editFinalizers(ctx, controllerutil.AddFinalizer)
}

func (s *scope) removeFinalizer(ctx context.Context) error {
	return client.IgnoreNotFound(s.editFinalizers(ctx, controllerutil.RemoveFinalizer))
}

func (s *scope) editFinalizers(ctx context.Context, edit func(client.Object, string) bool) error {
	if !edit(s.tenant.DeepCopy(), v1alpha1.Finalizer) {
		return nil
	}
	// The cache may not show this reconciler's own last write.
	live := &v1alpha1.Tenant{}
	if err := s.Live.Get(ctx, client.ObjectKeyFromObject(s.tenant), live); err != nil {
		return err
	}
	edited := live.DeepCopy()
	if live.UID != s.tenant.UID {
		return apierrors.NewNotFound(v1alpha1.GroupVersion().WithResource("tenants").GroupResource(), s.tenant.Name)
	}
	if !edit(edited, v1alpha1.Finalizer) {
		return nil
	}
	return s.Client.Patch(ctx, edited, client.MergeFromWithOptions(live, client.MergeFromWithOptimisticLock{}))
}

func (s *scope) purge(ctx context.Context) error {
	return cmp.Or(s.ports.Release(string(s.tenant.UID)), s.purgeCheckpoints(ctx), s.space.Purge(ctx, ""))
}
