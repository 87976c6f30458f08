package gateway

import (
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/sublet-dev/sublet/internal/translate"
)

const (
	userPrefix = "sublet:tenant:"
	// SharedGroup may manage namespaces and CRDs, which RBAC cannot narrow down by name. A
	// tenant's user is in it only for those calls, and the webhook holds them to the tenant's own.
	SharedGroup = "sublet:gateway"
)

// User is who the host takes a tenant's requests to be from.
func User(tenant *translate.Tenant) string { return userPrefix + tenant.Name + ":" + tenant.View.ID }

func everyVerb() []string {
	return []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
}

// SharedRules are those of SharedGroup.
func SharedRules() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{namespaces, namespaces + "/finalize", namespaces + "/status"}, Verbs: everyVerb()},
		{APIGroups: []string{extensionsv1.GroupName}, Resources: []string{"customresourcedefinitions", "customresourcedefinitions/status"}, Verbs: everyVerb()},
	}
}

// Rules are what a tenant's user may do in its namespaces, and beyond them.
func (g *Gateway) Rules(holdings Holdings) (namespaced, clusterWide []rbacv1.PolicyRule) {
	byGroup := map[string][]string{}
	grant := func(group, resource string, subresources ...string) {
		byGroup[group] = append(byGroup[group], resource)
		for _, subresource := range subresources {
			byGroup[group] = append(byGroup[group], resource+"/"+subresource)
		}
	}
	for resource, subresources := range g.resources {
		grant(resource.Group, resource.Resource, subresources...)
	}
	for i, crd := range slices.Concat(holdings.CRDs, holdings.HostCRDs) {
		group, plural, isOwn := crd.Spec.Group, crd.Spec.Names.Plural, i < len(holdings.CRDs)
		switch isNamespaced := crd.Spec.Scope == extensionsv1.NamespaceScoped; {
		case isNamespaced && isOwn:
			grant(group, plural, "scale", "status")
		case isNamespaced: // The host's operator writes the status.
			grant(group, plural, "scale")
		case isOwn:
			clusterWide = append(clusterWide, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{plural, plural + "/scale", plural + "/status"}, Verbs: everyVerb()})
		default:
			clusterWide = append(clusterWide, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{plural}, Verbs: []string{"get", "list", "watch"}})
		}
	}
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		namespaced = append(namespaced, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: slices.Sorted(slices.Values(byGroup[group])), Verbs: everyVerb()})
	}
	// A proxy takes any method, and some are no verb.
	namespaced = append(namespaced, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{pods + "/proxy", services + "/proxy"}, Verbs: []string{rbacv1.VerbAll}})
	return namespaced, clusterWide
}
