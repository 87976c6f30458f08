package translate

import (
	"errors"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// Gateway is the host copy of a Gateway. It takes routes only from the tenant's host namespace.
func (t *Tenant) Gateway(gateway *gatewayv1.Gateway) (*gatewayv1.Gateway, error) {
	spec := gateway.Spec.DeepCopy()
	if len(spec.Addresses) > 0 || spec.Infrastructure != nil || spec.TLS != nil {
		return nil, errors.New("spec.addresses, spec.infrastructure and spec.tls are for the host's admin to set")
	}
	for i := range spec.Listeners {
		listener := &spec.Listeners[i]
		if listener.AllowedRoutes != nil {
			listener.AllowedRoutes.Namespaces = &gatewayv1.RouteNamespaces{From: new(gatewayv1.NamespacesFromSame)}
		}
		if listener.TLS == nil {
			continue
		}
		if len(listener.TLS.Options) > 0 { // Some controllers configure client certificates with them.
			return nil, errors.New("a listener's tls.options are for the host's admin to set")
		}
		for j := range listener.TLS.CertificateRefs {
			ref := &listener.TLS.CertificateRefs[j]
			if !localize(gateway.Namespace, "Secret", ref.Group, ref.Kind, &ref.Namespace, &ref.Name) {
				return nil, errors.New("a certificate must be a Secret in the Gateway's namespace")
			}
		}
	}
	host := &gatewayv1.Gateway{ObjectMeta: t.Meta(gateway), Spec: gatewayv1.GatewaySpec{GatewayClassName: spec.GatewayClassName, Listeners: spec.Listeners}}
	if err := t.copyRestrictions(&host.ObjectMeta, gateway.Annotations); err != nil {
		return nil, err
	}
	return host, t.CheckHosts(GatewayHosts(gateway))
}

// copyRestrictions gives a host Gateway or route the annotations that restrict access, and fails unless the admin allows them all.
func (t *Tenant) copyRestrictions(host *metav1.ObjectMeta, annotations map[string]string) error {
	restrictions := maps.Clone(annotations)
	maps.DeleteFunc(restrictions, func(key, value string) bool { return !restrictsAccess(key, value) })
	if dropped := t.copyAnnotations(host, restrictions, func(string, string) bool { return false }); len(dropped) > 0 {
		return newDroppedRestrictionError(dropped[0])
	}
	return nil
}

// localize renames a reference to a core object of one kind in namespace, and refuses any other.
func localize(namespace string, want gatewayv1.Kind, group *gatewayv1.Group, kind *gatewayv1.Kind, in **gatewayv1.Namespace, name *gatewayv1.ObjectName) bool {
	ok := ptr.Deref(group, "") == "" && ptr.Deref(kind, want) == want && (*in == nil || string(**in) == namespace)
	*in, *name = nil, gatewayv1.ObjectName(Name(namespace, string(*name)))
	return ok
}

// GatewayHosts lists the host names that a Gateway's listeners take.
func GatewayHosts(gateway *gatewayv1.Gateway) (hosts []string) {
	for _, listener := range gateway.Spec.Listeners {
		if listener.Hostname != nil {
			hosts = append(hosts, string(*listener.Hostname))
		}
	}
	return hosts
}

// GatewaySecrets lists the Secrets that a Gateway needs on the host.
func GatewaySecrets(gateway *gatewayv1.Gateway) (secrets []cache.ObjectName) {
	for _, listener := range gateway.Spec.Listeners {
		for _, ref := range ptr.Deref(listener.TLS, gatewayv1.ListenerTLSConfig{}).CertificateRefs {
			secrets = append(secrets, cache.NewObjectName(gateway.Namespace, string(ref.Name)))
		}
	}
	return secrets
}

// Admits reports whether a Gateway takes a route from a namespace. The host
// cannot tell: there, they share one.
func Admits(gateway *gatewayv1.Gateway, ref gatewayv1.ParentReference, namespace string, namespaceLabels labels.Set) bool {
	named := slices.DeleteFunc(slices.Clone(gateway.Spec.Listeners), func(listener gatewayv1.Listener) bool {
		return ptr.Deref(ref.SectionName, listener.Name) != listener.Name || ptr.Deref(ref.Port, listener.Port) != listener.Port
	})
	return !slices.ContainsFunc(named, func(listener gatewayv1.Listener) bool {
		allowed := ptr.Deref(ptr.Deref(listener.AllowedRoutes, gatewayv1.AllowedRoutes{}).Namespaces, gatewayv1.RouteNamespaces{})
		switch ptr.Deref(allowed.From, gatewayv1.NamespacesFromSame) {
		case gatewayv1.NamespacesFromAll:
			return false
		case gatewayv1.NamespacesFromSelector:
			return !selects(allowed.Selector, namespaceLabels)
		default:
			return namespace != gateway.Namespace
		}
	})
}

// GatewayStatus is a Gateway's status, given its host copy.
func GatewayStatus(gateway, host *gatewayv1.Gateway) gatewayv1.GatewayStatus {
	status := *host.Status.DeepCopy()
	renumber(status.Conditions, gateway, host)
	for _, listener := range status.Listeners {
		renumber(listener.Conditions, gateway, host)
	}
	return status
}

// renumber makes conditions that are current on the host current in the tenant, and the others stale.
func renumber(conditions []metav1.Condition, object, host metav1.Object) {
	for i := range conditions {
		condition := &conditions[i]
		condition.Message = Restorer(object, host).Replace(condition.Message)
		condition.ObservedGeneration = max(0, object.GetGeneration()-(host.GetGeneration()-condition.ObservedGeneration))
	}
}
