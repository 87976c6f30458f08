package tenant

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"uuid"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/translate"
)

const (
	// crdUIDAnnotation, on a tenant's host namespace, has the UID of the CRD that stored its Tenant, a slash and the namespace's name.
	// While that CRD exists, the Tenant can have disappeared only by a deletion. This is a stored format.
	crdUIDAnnotation = "sublet.dev/crd-uid"
	// tenantIndex finds the host namespaces that were made for a Tenant's name.
	tenantIndex = "tenant"
)

func indexByTenant(namespace client.Object) []string {
	return []string{namespace.GetLabels()[v1alpha1.TenantLabel]}
}

func getOwnerUID(namespace *corev1.Namespace) types.UID {
	return types.UID(namespace.Annotations[v1alpha1.TenantUIDAnnotation])
}

func formatCRDMark(crdUID types.UID, namespace string) string {
	return string(crdUID) + "/" + namespace
}

// isCreatedBySublet is false for a namespace whose metadata has been copied from that of the tenant with this name.
func isCreatedBySublet(namespace *corev1.Namespace, tenant string) bool {
	return strings.HasSuffix(namespace.Annotations[crdUIDAnnotation], formatCRDMark("", namespace.Name)) ||
		strings.HasPrefix(namespace.Name, translate.NewView(tenant, getOwnerUID(namespace)).NamespacePrefix())
}

// collectOrphans deletes what earlier Tenants of this name have left. The host deletes a Tenant despite
// its finalizer if the delete request read it before the finalizer was added. currentUID may be empty.
func (r *Reconciler) collectOrphans(ctx context.Context, name string, currentUID types.UID) error {
	namespaces := &corev1.NamespaceList{}
	if err := r.Client.List(ctx, namespaces, client.MatchingFields{tenantIndex: name}, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	byOwner := map[types.UID][]corev1.Namespace{}
	for _, namespace := range namespaces.Items {
		if uid := getOwnerUID(&namespace); uid != "" && uid != currentUID && isCreatedBySublet(&namespace, name) {
			byOwner[uid] = append(byOwner[uid], namespace)
		}
	}
	for uid, owned := range byOwner {
		deleted, err := r.confirmDeletion(ctx, uid, owned)
		if err != nil {
			return err
		}
		if !deleted {
			continue
		}
		s := &scope{Reconciler: r, tenant: r.describeDeletedTenant(name, uid, owned), space: r.Store.Space(uid)}
		// The namespaces are the evidence of the deletion, so they go last.
		if err := s.runPhases(ctx, []phase{s.writeTombstones, s.purge, s.deleteClusterObjects, s.deleteView, s.deleteNamespace}); err != nil {
			return err
		}
	}
	return nil
}

// waitForOrphans keeps a Tenant from starting until an earlier one of its name is gone.
func (s *scope) waitForOrphans(ctx context.Context) error {
	err := s.collectOrphans(ctx, s.tenant.Name, s.tenant.UID)
	if waiting, ok := errors.AsType[*notReady](err); ok {
		s.recheckIn(foreignRecheck)
		return &notReady{v1alpha1.ReasonStarting, "An earlier Tenant of this name is being deleted. " + waiting.message}
	}
	return err
}

// reconcileAbsent is the reconcile of a name that no Tenant has.
func (r *Reconciler) reconcileAbsent(ctx context.Context, name string) (reconcile.Result, error) {
	err := r.collectOrphans(ctx, name, "")
	if _, waiting := errors.AsType[*notReady](err); waiting {
		return reconcile.Result{RequeueAfter: foreignRecheck}, nil
	}
	return reconcile.Result{}, err
}

// confirmDeletion reports whether there is evidence that the Tenant with uid, which owned namespaces, was deleted.
func (r *Reconciler) confirmDeletion(ctx context.Context, uid types.UID, namespaces []corev1.Namespace) (bool, error) {
	// It goes by UID alone, since a namespace's label may have been edited or copied.
	if live, err := r.listTenantUIDs(ctx); err != nil || live.Has(uid) {
		return false, client.IgnoreNotFound(err)
	}
	crdUID, err := r.getCRDUID(ctx) // After the Tenants, which a missing CRD makes absent too.
	if err != nil {
		return false, err
	}
	if crdUID != "" && slices.ContainsFunc(namespaces, func(namespace corev1.Namespace) bool {
		return namespace.Annotations[crdUIDAnnotation] == formatCRDMark(crdUID, namespace.Name)
	}) {
		return true, nil
	}
	return r.wasDeleted(ctx, uid, pki.Identity{})
}

// describeDeletedTenant returns as much of a deleted Tenant as the deletion phases read.
func (r *Reconciler) describeDeletedTenant(name string, uid types.UID, namespaces []corev1.Namespace) *v1alpha1.Tenant {
	tenant := &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uid, DeletionTimestamp: new(metav1.NewTime(r.Clock.Now()))}}
	for _, namespace := range namespaces {
		if metav1.HasLabel(namespace.ObjectMeta, translate.ViewLabel) {
			tenant.Spec.Mode = v1alpha1.ModeGateway
		} else {
			tenant.Spec.HostNamespace.Name = namespace.Name
		}
		if namespace.DeletionTimestamp.Before(tenant.DeletionTimestamp) {
			tenant.DeletionTimestamp = namespace.DeletionTimestamp
		}
	}
	return tenant
}

// deleteClusterObjects deletes the roles, bindings and quota that are labelled with the tenant's name.
func (s *scope) deleteClusterObjects(ctx context.Context) (err error) {
	for _, list := range []client.ObjectList{&rbacv1.ClusterRoleBindingList{}, &rbacv1.ClusterRoleList{}, &v1alpha1.ClusterResourceQuotaList{}} {
		if err := s.Live.List(ctx, list, client.MatchingLabels(s.names().Marks())); err != nil {
			return err
		}
		err = errors.Join(err, meta.EachListItem(list, func(item runtime.Object) error {
			return s.deleteOwned(ctx, item.(client.Object))
		}))
	}
	return err
}

// findOrphanedSpaces returns the UIDs that have keys in the store and no Tenant.
func (r *Reconciler) findOrphanedSpaces(ctx context.Context) (sets.Set[types.UID], error) {
	ids, err := r.Store.ListSpaces(ctx)
	if err != nil {
		return nil, err
	}
	live, err := r.listTenantUIDs(ctx) // After the spaces, so that it has each new one's Tenant.
	orphaned := sets.New[types.UID]()
	for _, id := range ids {
		uid, _, _ := strings.Cut(id, ".")
		if _, err := uuid.Parse(uid); err == nil { // The server's own spaces have names.
			orphaned.Insert(types.UID(uid))
		}
	}
	return orphaned.Difference(live), err
}

func (r *Reconciler) listTenantUIDs(ctx context.Context) (sets.Set[types.UID], error) {
	tenants, uids := &v1alpha1.TenantList{}, sets.New[types.UID]()
	err := r.Live.List(ctx, tenants)
	for _, tenant := range tenants.Items {
		uids.Insert(tenant.UID)
	}
	return uids, err
}

// purgeDeletedSpaces deletes the keys of deleted Tenants, which an older copy of the store has again. The next start retries a failure.
func (r *Reconciler) purgeDeletedSpaces(ctx context.Context) error {
	orphaned, err := r.findOrphanedSpaces(ctx)
	if err != nil {
		return err
	}
	for uid := range orphaned {
		deleted, err := r.wasDeleted(ctx, uid, pki.Identity{})
		if err == nil && deleted {
			err = (&scope{Reconciler: r, tenant: &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{UID: uid}}, space: r.Store.Space(uid)}).purge(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sweepStore reads every key, so it runs only after a rollback.
func (r *Reconciler) sweepStore(ctx context.Context) error {
	if r.DescribeRollback() == "" {
		return nil
	}
	if err := r.purgeDeletedSpaces(ctx); err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot purge the keys of deleted Tenants")
	}
	return nil
}

// ListOrphans describes the host namespaces and the stored data that no Tenant owns, and that are not being collected.
func (r *Reconciler) ListOrphans(ctx context.Context) (descriptions []string, _ error) {
	namespaces := &corev1.NamespaceList{}
	if err := r.Live.List(ctx, namespaces, client.HasLabels{v1alpha1.TenantLabel}); err != nil {
		return nil, err
	}
	live, err := r.listTenantUIDs(ctx)
	if err != nil {
		return nil, err
	}
	for _, namespace := range namespaces.Items {
		if uid := getOwnerUID(&namespace); uid != "" && !live.Has(uid) && namespace.DeletionTimestamp == nil {
			descriptions = append(descriptions, "host namespace "+namespace.Name)
		}
	}
	orphaned, err := r.findOrphanedSpaces(ctx)
	if err != nil {
		return nil, err
	}
	for _, uid := range sets.List(orphaned) {
		descriptions = append(descriptions, fmt.Sprintf("stored data of the Tenant with UID %s", uid))
	}
	return descriptions, nil
}
