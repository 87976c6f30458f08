package tenant

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/translate"
)

const (
	// viewIndex finds a Gateway tenant's namespaces and CRDs.
	viewIndex = "view"
	// accessName names the binding that lets a Gateway tenant into a namespace. Its
	// finalizer makes it the last thing to go, so that the tenant can see to the rest.
	accessName, accessFinalizer = "sublet", "sublet.dev/access"
)

func viewOf(object client.Object) []string { return []string{object.GetLabels()[translate.ViewLabel]} }

func (s *scope) inView() client.ListOption {
	return client.MatchingFields{viewIndex: translate.NewView(s.tenant.Name, s.tenant.UID).ID}
}

// furnishNamespaces walls in each of the tenant's namespaces, and notes those that are ready for it.
func (s *scope) furnishNamespaces(ctx context.Context) error {
	list := &corev1.NamespaceList{}
	if err := s.Client.List(ctx, list, s.inView(), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for _, namespace := range list.Items {
		if s.owns(&namespace) && !slices.Contains(controlplane.SystemNamespaces(), translate.NamespaceName(namespace.Labels)) {
			s.namespaces = append(s.namespaces, namespace)
		}
	}
	var group errgroup.Group
	group.SetLimit(parallelism)
	states := make([]furnished, len(s.namespaces))
	for i := range s.namespaces {
		group.Go(func() error {
			return s.furnish(ctx, &s.namespaces[i], &states[i])
		})
	}
	err := group.Wait()
	for i, namespace := range s.namespaces {
		name := translate.NamespaceName(namespace.Labels)
		if states[i].walled {
			s.holdings.Walled = append(s.holdings.Walled, name)
		}
		if states[i].open {
			s.holdings.Namespaces = append(s.holdings.Namespaces, name)
		} else if namespace.DeletionTimestamp != nil {
			s.holdings.Emptied = append(s.holdings.Emptied, namespace.ResourceVersion)
		}
	}
	return err
}

// furnished says whether a namespace is open to the tenant, and to pods.
type furnished struct{ open, walled bool }

func (s *scope) furnish(ctx context.Context, namespace *corev1.Namespace, is *furnished) error {
	settings, name := s.holdings.Settings, translate.NamespaceName(namespace.Labels)
	access := &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: accessName}}
	is.open = s.Client.Get(ctx, client.ObjectKeyFromObject(access), &rbacv1.RoleBinding{}) == nil
	if namespace.DeletionTimestamp != nil {
		if is.open = is.open && !isEmptied(namespace); is.open {
			return nil
		}
		if err := s.instance.view.Facade.ForgetNamespace(ctx, name); err != nil {
			return err
		}
		return s.releaseAccess(ctx, namespace)
	}
	marked := namespace.DeepCopy()
	if settings.MarkViewNamespace(marked, name); !equality.Semantic.DeepEqual(marked, namespace) {
		if err := s.Client.Update(ctx, marked); err != nil {
			return err
		}
	}
	if s.needsWalls(ctx, namespace.Name, name) {
		if err := s.ensurePolicies(ctx, settings, namespace.Name); err != nil {
			return err
		}
		is.walled = true
	}
	_, err := ensure(ctx, s, access, func(access *rbacv1.RoleBinding) error {
		if access.RoleRef, access.Subjects = bindTo(roleName(settings), rbacv1.UserKind, gateway.User(settings)); access.DeletionTimestamp == nil {
			controllerutil.AddFinalizer(access, accessFinalizer)
		}
		return nil
	})
	is.open = is.open || err == nil
	return err
}

// needsWalls leaves the first four namespaces until a pod asks for one. Most never have any, and each policy is work for every node.
func (s *scope) needsWalls(ctx context.Context, hostName, name string) bool {
	has := func(list client.ObjectList) bool {
		return s.Client.List(ctx, list, client.InNamespace(hostName), client.Limit(1), client.UnsafeDisableDeepCopy) != nil || meta.LenList(list) > 0
	}
	return !slices.Contains(controlplane.SystemNamespaces(), name) || s.instance.view.NeedsWalls(name) || has(&networkingv1.NetworkPolicyList{}) || has(&corev1.PodList{})
}

// isEmptied goes by the namespace controller's report, which lists what is left.
func isEmptied(namespace *corev1.Namespace) bool {
	return slices.ContainsFunc(namespace.Status.Conditions, func(condition corev1.NamespaceCondition) bool {
		return condition.Type == corev1.NamespaceContentRemaining && strings.Contains(condition.Message, " rolebindings."+rbacv1.GroupName) && !strings.Contains(condition.Message, ",")
	})
}

func (s *scope) releaseAccess(ctx context.Context, namespace *corev1.Namespace) error {
	access := &rbacv1.RoleBinding{}
	err := s.Live.Get(ctx, client.ObjectKey{Namespace: namespace.Name, Name: accessName}, access)
	if err == nil && controllerutil.RemoveFinalizer(access, accessFinalizer) {
		err = s.Live.Update(ctx, access)
	}
	return client.IgnoreNotFound(err)
}

// deleteView succeeds once all that a Gateway tenant has beside its host namespace is gone.
func (s *scope) deleteView(ctx context.Context) error {
	if !s.isGateway() {
		return nil
	}
	settings, namespaces, crds := s.names(), &corev1.NamespaceList{}, &extensionsv1.CustomResourceDefinitionList{}
	own := client.MatchingLabels{translate.ViewLabel: settings.View.ID}
	err := errors.Join(s.Live.List(ctx, namespaces, own), s.Live.List(ctx, crds, own))
	var left []string
	remove := func(object client.Object) {
		if left = append(left, object.GetName()); object.GetDeletionTimestamp() == nil {
			err = errors.Join(err, s.deleteOwned(ctx, object))
		} else {
			err = errors.Join(err, s.Gateway.Unblock(ctx, object, s.Clock.Since(s.tenant.DeletionTimestamp.Time)))
		}
	}
	for _, namespace := range namespaces.Items {
		if s.owns(&namespace) {
			err = errors.Join(err, s.releaseAccess(ctx, &namespace))
			remove(&namespace)
		}
	}
	for _, crd := range crds.Items {
		if _, isOwn := settings.View.Group(crd.Name); isOwn {
			remove(&crd)
		}
	}
	if err != nil {
		return fmt.Errorf("deleting the tenant's namespaces and CRDs: %w", err)
	}
	if len(left) > 0 {
		s.recheckIn(foreignRecheck)
		return cmp.Or(ignoreWaiting(s.deleteNamespace(ctx)), error(&notReady{v1alpha1.ReasonDeleting, "Waiting for the host to delete " + strings.Join(left[:min(len(left), 5)], ", ") + "."}))
	}
	for _, kind := range []client.Object{&rbacv1.ClusterRoleBinding{}, &rbacv1.ClusterRole{}, &v1alpha1.ClusterResourceQuota{}} {
		err = errors.Join(err, s.Live.DeleteAllOf(ctx, kind, client.MatchingLabels(settings.Marks())))
	}
	return err
}

func ignoreWaiting(err error) error {
	if _, waiting := errors.AsType[*notReady](err); waiting {
		return nil
	}
	return err
}
