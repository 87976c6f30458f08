package tenant

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/translate"
)

func roleName(settings *translate.Tenant) string { return gateway.User(settings) }

func bindTo(role, kind, subject string) (rbacv1.RoleRef, []rbacv1.Subject) {
	return rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role}, []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: kind, Name: subject}}
}

// ensureWebhooks keeps what all Gateway tenants share on the host. It is no one tenant's, and stays.
func (s *scope) ensureWebhooks(ctx context.Context) error {
	named := metav1.ObjectMeta{Name: gateway.ConfigurationName}
	common := labels.Set{v1alpha1.TenantLabel: "", v1alpha1.ComponentLabel: "gateway"}
	mutating, validating := s.Gateway.Webhooks()
	// The host fills in defaults.
	_, mutatingErr := ensureMarked(ctx, s, common, &webhookv1.MutatingWebhookConfiguration{ObjectMeta: named}, func(config *webhookv1.MutatingWebhookConfiguration) error {
		if !equality.Semantic.DeepDerivative(mutating, config.Webhooks) {
			config.Webhooks = mutating
		}
		return nil
	})
	_, validatingErr := ensureMarked(ctx, s, common, &webhookv1.ValidatingWebhookConfiguration{ObjectMeta: named}, func(config *webhookv1.ValidatingWebhookConfiguration) error {
		if !equality.Semantic.DeepDerivative(validating, config.Webhooks) {
			config.Webhooks = validating
		}
		return nil
	})
	return cmp.Or(mutatingErr, validatingErr, s.ensureRole(ctx, common, gateway.ConfigurationName, gateway.SharedRules()),
		s.ensureBinding(ctx, common, gateway.ConfigurationName, rbacv1.GroupKind, gateway.SharedGroup))
}

func (s *scope) ensureRole(ctx context.Context, marks labels.Set, name string, rules []rbacv1.PolicyRule) error {
	_, err := ensureMarked(ctx, s, marks, &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}}, func(role *rbacv1.ClusterRole) error {
		role.Rules = rules
		return nil
	})
	return err
}

func (s *scope) ensureBinding(ctx context.Context, marks labels.Set, role, kind, subject string) error {
	_, err := ensureMarked(ctx, s, marks, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: role}}, func(binding *rbacv1.ClusterRoleBinding) error {
		binding.RoleRef, binding.Subjects = bindTo(role, kind, subject)
		return nil
	})
	return err
}

// ensureRoles binds a tenant across the host only once it has cluster-scoped CRDs, and then only to those.
func (s *scope) ensureRoles(ctx context.Context) error {
	settings := s.holdings.Settings
	namespaced, clusterWide := s.Gateway.Rules(s.holdings)
	wide, marks := roleName(settings)+":cluster", settings.Marks()
	err := s.ensureRole(ctx, marks, roleName(settings), namespaced)
	if len(clusterWide) == 0 && apierrors.IsNotFound(s.Client.Get(ctx, client.ObjectKey{Name: wide}, &rbacv1.ClusterRole{})) {
		return err
	}
	return cmp.Or(err, s.ensureRole(ctx, marks, wide, clusterWide), s.ensureBinding(ctx, marks, wide, rbacv1.UserKind, gateway.User(settings)))
}

// findCRDs leaves out one of the host's that does not exist yet.
func (s *scope) findCRDs(ctx context.Context) error {
	own, view := &extensionsv1.CustomResourceDefinitionList{}, s.names().View
	if err := s.Client.List(ctx, own, s.inView(), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	s.holdings.CRDs = slices.DeleteFunc(own.Items, func(crd extensionsv1.CustomResourceDefinition) bool {
		_, isOwn := view.Group(crd.Name)
		return !isOwn
	})
	slices.SortFunc(s.holdings.CRDs, func(a, b extensionsv1.CustomResourceDefinition) int { return cmp.Compare(a.Name, b.Name) })
	names := sets.New(s.tenant.Spec.HostCRDs...)
	if s.tenant.Spec.Network.SharedLoadBalancers != nil {
		names.Insert("sharedloadbalancers." + v1alpha1.GroupVersion().Group)
	}
	for _, name := range sets.List(names) {
		s.recheckIn(hostRecheck)
		crd, known := s.hostCRDs.Get(name)
		if !known {
			found := &extensionsv1.CustomResourceDefinition{}
			if err := s.Live.Get(ctx, client.ObjectKey{Name: name}, found); apierrors.IsNotFound(err) {
				continue
			} else if err != nil {
				return fmt.Errorf("reading the host's CRD %s: %w", name, err)
			}
			crd, found.ManagedFields = found, nil
			s.hostCRDs.Set(name, crd, hostRecheck/2)
		}
		s.holdings.HostCRDs = append(s.holdings.HostCRDs, *crd.(*extensionsv1.CustomResourceDefinition))
	}
	return nil
}
