package tenant

import (
	"context"
	"errors"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/selfservice"
)

// ownerGrant names each of the roles and bindings of a tenant's owner.
func (s *scope) ownerGrant(namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: "sublet:owner:" + s.tenant.Name}
}

// entitleOwner gives the rights on the Tenant itself.
func (s *scope) entitleOwner(ctx context.Context) error {
	if s.tenant.Spec.Owner == "" {
		return s.dismissOwner(ctx)
	}
	_, roleErr := ensure(ctx, s, &rbacv1.ClusterRole{ObjectMeta: s.ownerGrant("")}, func(role *rbacv1.ClusterRole) error {
		s.bindLife(role)
		role.Rules = selfservice.OwnerRules(s.tenant.Name)
		return nil
	})
	_, err := ensure(ctx, s, &rbacv1.ClusterRoleBinding{ObjectMeta: s.ownerGrant("")}, func(binding *rbacv1.ClusterRoleBinding) error {
		s.bindLife(binding)
		binding.RoleRef, binding.Subjects = bindTo(binding.Name, rbacv1.UserKind, s.tenant.Spec.Owner)
		return nil
	})
	return errors.Join(roleErr, err)
}

// admitOwner gives the way into the tenant, once its host namespace is known to be its own.
func (s *scope) admitOwner(ctx context.Context) error {
	if s.tenant.Spec.Owner == "" {
		return nil
	}
	bind := func(namespace, role string) error {
		_, err := ensure(ctx, s, &rbacv1.RoleBinding{ObjectMeta: s.ownerGrant(namespace)}, func(binding *rbacv1.RoleBinding) error {
			s.bindLife(binding)
			binding.RoleRef, binding.Subjects = bindTo(role, rbacv1.UserKind, s.tenant.Spec.Owner)
			return nil
		})
		return err
	}
	err := bind(s.tenant.HostNamespaceName(), selfservice.KubeconfigRole)
	if s.Endpoint().PortForward {
		return errors.Join(err, bind(v1alpha1.SystemNamespace, selfservice.PortForwardRole))
	}
	return errors.Join(err, s.discard(ctx, &rbacv1.RoleBinding{ObjectMeta: s.ownerGrant(v1alpha1.SystemNamespace)}))
}

func (s *scope) dismissOwner(ctx context.Context) error {
	return errors.Join(
		s.discard(ctx, &rbacv1.RoleBinding{ObjectMeta: s.ownerGrant(s.tenant.HostNamespaceName())}), s.discard(ctx, &rbacv1.RoleBinding{ObjectMeta: s.ownerGrant(v1alpha1.SystemNamespace)}),
		s.discard(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: s.ownerGrant("")}), s.discard(ctx, &rbacv1.ClusterRole{ObjectMeta: s.ownerGrant("")}))
}

// revokeKubeconfigAccess deletes the binding that admitOwner has made. It bypasses the cache, which may not show it yet.
func (s *scope) revokeKubeconfigAccess(ctx context.Context) error {
	return deleteIfExists(ctx, s.Live, &rbacv1.RoleBinding{ObjectMeta: s.ownerGrant(s.tenant.HostNamespaceName())})
}

// discard deletes an object if the cache, which has only Sublet's own, shows it.
func (s *scope) discard(ctx context.Context, object client.Object) error {
	return deleteIfExists(ctx, s.Client, object)
}

func deleteIfExists(ctx context.Context, host client.Client, object client.Object) error {
	err := host.Get(ctx, client.ObjectKeyFromObject(object), object)
	if err == nil {
		err = host.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())})
	}
	return client.IgnoreNotFound(err)
}
