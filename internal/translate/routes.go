package translate

import (
	"errors"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// Parent names the Gateway that a route refers to.
func Parent(route metav1.Object, ref gatewayv1.ParentReference) (name cache.ObjectName, isGateway bool) {
	name = cache.NewObjectName(string(ptr.Deref(ref.Namespace, gatewayv1.Namespace(route.GetNamespace()))), string(ref.Name))
	return name, ptr.Deref(ref.Group, gatewayv1.GroupName) == gatewayv1.GroupName && ptr.Deref(ref.Kind, "Gateway") == "Gateway"
}

// RouteHosts lists the host names that a route takes. "" is every name.
func RouteHosts(hostnames []gatewayv1.Hostname) []string {
	if len(hostnames) == 0 {
		return []string{""}
	}
	hosts := make([]string, len(hostnames))
	for i, hostname := range hostnames {
		hosts[i] = string(hostname)
	}
	return hosts
}

func hostParents(route metav1.Object, parents []gatewayv1.ParentReference) (spec gatewayv1.CommonRouteSpec) {
	for _, ref := range parents {
		name, _ := Parent(route, ref)
		ref.Namespace, ref.Name = nil, gatewayv1.ObjectName(Name(name.Namespace, name.Name))
		spec.ParentRefs = append(spec.ParentRefs, ref)
	}
	return spec
}

// routeScope renames a route's backends, and remembers what it cannot pass on.
type routeScope struct {
	namespace string
	err       error
}

func (s *routeScope) backend(ref *gatewayv1.BackendObjectReference) {
	if !localize(s.namespace, "Service", ref.Group, ref.Kind, &ref.Namespace, &ref.Name) {
		s.err = errors.New("a backend must be a Service in the route's namespace")
	}
}

func (s *routeScope) filter(mirror *gatewayv1.HTTPRequestMirrorFilter, namesHostObject bool) {
	if mirror != nil {
		s.backend(&mirror.BackendRef)
	}
	if namesHostObject {
		s.err = errors.New("extensionRef and externalAuth filters would name the host's own objects")
	}
}

// HTTPRoute is the host copy of a route, attached to those of its parents that the caller has checked.
func (t *Tenant) HTTPRoute(route *gatewayv1.HTTPRoute, parents []gatewayv1.ParentReference) (*gatewayv1.HTTPRoute, error) {
	host, scope := &gatewayv1.HTTPRoute{ObjectMeta: t.Meta(route), Spec: *route.Spec.DeepCopy()}, routeScope{namespace: route.Namespace}
	host.Spec.CommonRouteSpec = hostParents(route, parents)
	for _, rule := range host.Spec.Rules {
		filters := rule.Filters
		for i, backend := range rule.BackendRefs {
			scope.backend(&rule.BackendRefs[i].BackendObjectReference)
			filters = append(filters, backend.Filters...)
		}
		for _, filter := range filters {
			scope.filter(filter.RequestMirror, filter.ExtensionRef != nil || filter.ExternalAuth != nil)
		}
	}
	return host, errors.Join(scope.err, t.copyRestrictions(&host.ObjectMeta, route.Annotations))
}

// GRPCRoute is HTTPRoute for gRPC.
func (t *Tenant) GRPCRoute(route *gatewayv1.GRPCRoute, parents []gatewayv1.ParentReference) (*gatewayv1.GRPCRoute, error) {
	host, scope := &gatewayv1.GRPCRoute{ObjectMeta: t.Meta(route), Spec: *route.Spec.DeepCopy()}, routeScope{namespace: route.Namespace}
	host.Spec.CommonRouteSpec = hostParents(route, parents)
	for _, rule := range host.Spec.Rules {
		filters := rule.Filters
		for i, backend := range rule.BackendRefs {
			scope.backend(&rule.BackendRefs[i].BackendObjectReference)
			filters = append(filters, backend.Filters...)
		}
		for _, filter := range filters {
			scope.filter(filter.RequestMirror, filter.ExtensionRef != nil)
		}
	}
	return host, errors.Join(scope.err, t.copyRestrictions(&host.ObjectMeta, route.Annotations))
}

// ListHTTPRouteServices returns the names of a route's backends.
func ListHTTPRouteServices(route *gatewayv1.HTTPRoute) (names []string) {
	for _, rule := range route.Spec.Rules {
		for _, backend := range rule.BackendRefs {
			names = append(names, string(backend.Name))
		}
	}
	return names
}

// ListGRPCRouteServices is ListHTTPRouteServices for gRPC.
func ListGRPCRouteServices(route *gatewayv1.GRPCRoute) (names []string) {
	for _, rule := range route.Spec.Rules {
		for _, backend := range rule.BackendRefs {
			names = append(names, string(backend.Name))
		}
	}
	return names
}

// RouteStatus is a route's status, given its host copy's. parents are the route's own.
func RouteStatus(route, host metav1.Object, parents []gatewayv1.ParentReference, hostStatus gatewayv1.RouteStatus) gatewayv1.RouteStatus {
	status := gatewayv1.RouteStatus{Parents: []gatewayv1.RouteParentStatus{}}
	for i, ref := range hostParents(route, parents).ParentRefs {
		for _, parent := range hostStatus.DeepCopy().Parents {
			if parent.ParentRef.Name == ref.Name && ptr.Equal(parent.ParentRef.SectionName, ref.SectionName) {
				parent.ParentRef = parents[i]
				renumber(parent.Conditions, route, host)
				status.Parents = append(status.Parents, parent)
			}
		}
	}
	return status
}
