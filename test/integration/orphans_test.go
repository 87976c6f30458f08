package integration

import (
	"errors"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/store"
	. "github.com/sublet-dev/sublet/test/harness"
)

func TestATenantsHostNamespaceCannotBeDeleted(t *testing.T) {
	t.Parallel()
	gateway := shared.newGateway(t, "")
	gateway.putNamespaces(t, "work")
	for _, name := range []string{newTenant(t).HostNamespace, gateway.HostNamespace, gateway.view.HostNamespace("work"), v1alpha1.SystemNamespace} {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
		Eventually(t, func() error {
			return Fails(shared.Delete(t.Context(), namespace, client.DryRunAll), apierrors.IsForbidden)
		})
	}
	shared.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: not-a-tenants}}")
	Must(t, shared.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "not-a-tenants"}}, client.DryRunAll))
}

// deleteWithoutFinalizer has the effect of a delete request that read the Tenant before the server added its finalizer. The server must be stopped.
func (w *world) deleteWithoutFinalizer(t *testing.T, name string) types.UID {
	t.Helper()
	tenant := Edit(t, w.Cluster, name, "", func(tenant *v1alpha1.Tenant) { tenant.Finalizers = nil })
	Must(t, w.Delete(t.Context(), tenant))
	return tenant.UID
}

// countStoreKeys returns the number of keys of each tenant in the store of a stopped server.
func (w *world) countStoreKeys(t *testing.T, data string, uids ...types.UID) (counts []int) {
	t.Helper()
	opened, err := store.Open(t.Context(), filepath.Join(w.dir, data, "store"), make([]byte, store.KeySize))
	Must(t, err)
	defer opened.Close()
	for _, uid := range uids {
		keys, _, err := opened.Space(uid).Keys(t.Context(), "")
		Must(t, err)
		counts = append(counts, len(keys))
	}
	return counts
}

func TestOrphans(t *testing.T) {
	t.Parallel()
	w, step := ownWorld(t), Steps(t)
	virtual, gateway, kept := w.NewTenant(t, ""), w.newGateway(t, ""), w.NewTenant(t, "")

	step("a namespace with another name in its label is no orphan", func(t *testing.T) {
		Must(t, w.stop())
		original := Edit(t, w.Cluster, kept.HostNamespace, "", func(namespace *corev1.Namespace) { namespace.Labels[v1alpha1.TenantLabel] = "relabelled" })
		w.Put(t, tenantYAML, "relabelled", "")
		Must(t, w.serve("data"))
		w.AwaitReason(t, "relabelled", v1alpha1.ReasonRunning)
		runPod(t, kept, "web")
		Must(t, Same(Await[corev1.Namespace](t, w.Cluster, kept.HostNamespace, nil).UID, original.UID))
	})

	step("those of a deleted Tenant are collected, and its name is reused", func(t *testing.T) {
		Must(t, w.stop())
		original := Await[corev1.Namespace](t, w.Cluster, virtual.HostNamespace, nil)
		Must(t, w.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "copied", Labels: original.Labels, Annotations: original.Annotations}}))
		uids := []types.UID{w.deleteWithoutFinalizer(t, virtual.Name), w.deleteWithoutFinalizer(t, gateway.Name)}
		w.Put(t, tenantYAML, virtual.Name, "")
		Must(t, w.serve("data"))
		w.AwaitReason(t, virtual.Name, v1alpha1.ReasonRunning)
		for _, list := range []client.ObjectList{&corev1.NamespaceList{}, &rbacv1.ClusterRoleList{}, &v1alpha1.ClusterResourceQuotaList{}} {
			Eventually(t, func() error {
				return Same(w.Names(t, list, client.MatchingLabels{v1alpha1.TenantLabel: gateway.Name}), nil)
			})
		}
		Must(t, w.stop())
		Must(t, Same(w.countStoreKeys(t, "data", uids...), []int{0, 0}))
		Must(t, Same(Await[corev1.Namespace](t, w.Cluster, "copied", nil).DeletionTimestamp == nil, true))
	})

	step("those of a lost CRD are only reported", func(t *testing.T) {
		w.deleteWithoutFinalizer(t, virtual.Name)
		w.deleteWithoutFinalizer(t, "relabelled")
		uid := w.deleteWithoutFinalizer(t, kept.Name)
		Must(t, w.Delete(t.Context(), &extensionsv1.CustomResourceDefinition{ObjectMeta: metav1.ObjectMeta{Name: "tenants.sublet.dev"}}))
		AwaitGone[extensionsv1.CustomResourceDefinition](t, w.Cluster, "tenants.sublet.dev")
		Must(t, w.serve("data"))
		Eventually(t, func() error { return w.List(t.Context(), &v1alpha1.TenantList{}) })
		Must(t, Contains(w.shell(t).Try(t, program(), "doctor").Out, kept.HostNamespace, string(uid)))
		w.Put(t, tenantYAML, kept.Name, "")
		w.AwaitReason(t, kept.Name, v1alpha1.ReasonNamespaceTaken)
		Must(t, w.stop())
		Must(t, errors.Join(Holds(w.countStoreKeys(t, "data", uid)[0] > 0, "the keys of %s were deleted", uid),
			Same(Await[corev1.Namespace](t, w.Cluster, kept.HostNamespace, nil).DeletionTimestamp == nil, true)))
	})
}
