package controlplane

import (
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/auth/rbac/validation"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac/bootstrappolicy"
)

func roleSeeds() []seed {
	var seeds []seed
	roles := append(bootstrappolicy.ClusterRoles(), bootstrappolicy.ControllerRoles()...)
	for _, role := range roles {
		role.Rules = effectiveRules(role, roles)
		seeds = append(seeds, &role)
	}
	for _, binding := range append(bootstrappolicy.ClusterRoleBindings(), bootstrappolicy.ControllerRoleBindings()...) {
		seeds = append(seeds, &binding)
	}
	for _, roles := range bootstrappolicy.NamespaceRoles() {
		for _, role := range roles {
			seeds = append(seeds, &role)
		}
	}
	for _, bindings := range bootstrappolicy.NamespaceRoleBindings() {
		for _, binding := range bindings {
			seeds = append(seeds, &binding)
		}
	}
	return seeds
}

// effectiveRules fills in admin, edit and view. Their controller starts only when
// the tenant writes a ClusterRole.
func effectiveRules(role rbacv1.ClusterRole, all []rbacv1.ClusterRole) []rbacv1.PolicyRule {
	if role.AggregationRule == nil {
		return role.Rules
	}
	var rules []rbacv1.PolicyRule
	for _, selector := range role.AggregationRule.ClusterRoleSelectors {
		for _, part := range all {
			if labels.SelectorFromSet(selector.MatchLabels).Matches(labels.Set(part.Labels)) {
				rules = append(rules, effectiveRules(part, all)...)
			}
		}
	}
	return rules
}

// upgradeRoles gives the default roles what a newer Kubernetes has added to them,
// unless the tenant has opted a role out as upstream documents.
func (c *Cluster) upgradeRoles() error {
	grant := func(stored seed, rules *[]rbacv1.PolicyRule, wanted []rbacv1.PolicyRule) bool {
		covered, missing := validation.Covers(*rules, wanted)
		*rules = slices.Concat(*rules, missing)
		return !covered && stored.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] != "false"
	}
	for _, template := range c.shared.seeds {
		var err error
		switch role := template.(type) {
		case *rbacv1.ClusterRole:
			err = amendSeed(c, role, func(stored *rbacv1.ClusterRole) bool { return grant(stored, &stored.Rules, role.Rules) })
		case *rbacv1.Role:
			err = amendSeed(c, role, func(stored *rbacv1.Role) bool { return grant(stored, &stored.Rules, role.Rules) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
