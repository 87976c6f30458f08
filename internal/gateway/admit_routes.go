package gateway

import (
	"slices"

	"github.com/tidwall/gjson"
	webhookv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// listRouteResources returns the Gateway API resources that have hostnames. A tenant can get them through spec.hostCRDs.
func listRouteResources() []string { return []string{"httproutes", "grpcroutes", "tlsroutes"} }

// buildRouteRule is for the validating webhook only: the mutating one would drop the fields of other API versions.
func buildRouteRule() webhookv1.RuleWithOperations {
	return webhookv1.RuleWithOperations{
		Operations: []webhookv1.OperationType{webhookv1.Update},
		Rule:       webhookv1.Rule{APIGroups: []string{gatewayv1.GroupName}, APIVersions: []string{"*"}, Resources: listRouteResources()},
	}
}

// readRouteHostnames takes a route of any kind and version as JSON. "" stands for every hostname.
func readRouteHostnames(route []byte) (hostnames []string) {
	for _, hostname := range gjson.GetBytes(route, "spec.hostnames").Array() {
		hostnames = append(hostnames, hostname.Str)
	}
	if len(hostnames) == 0 {
		return []string{""}
	}
	return hostnames
}

// checkRoute holds a route to the rules for an Ingress's hostnames. It accepts any other kind.
func (r *review) checkRoute() error {
	if r.Resource.Group != gatewayv1.GroupName || !slices.Contains(listRouteResources(), r.Resource.Resource) {
		return nil
	}
	const parents = "spec.parentRefs"
	hostnames := readRouteHostnames(r.Object.Raw)
	if r.old != nil && slices.Equal(hostnames, readRouteHostnames(r.OldObject.Raw)) && gjson.GetBytes(r.Object.Raw, parents).Raw == gjson.GetBytes(r.OldObject.Raw, parents).Raw {
		return nil
	}
	if err := r.CheckHosts(hostnames); err != nil {
		return err
	}
	return r.tenant.ClaimHostNames(r.Tenant.Name, hostnames, ptr.Deref(r.DryRun, false))
}
