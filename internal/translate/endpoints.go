package translate

import (
	"net/netip"

	discoveryv1 "k8s.io/api/discovery/v1"
)

// EndpointSlice is the host copy of a slice of a Service with no selector. It has
// only the addresses that isOwn accepts or the admin has opened; refused has the rest.
func (t *Tenant) EndpointSlice(slice *discoveryv1.EndpointSlice, isOwn func(netip.Addr) bool) (host *discoveryv1.EndpointSlice, refused []string) {
	host = &discoveryv1.EndpointSlice{ObjectMeta: t.Meta(slice), AddressType: slice.AddressType, Ports: slice.Ports}
	host.Labels[discoveryv1.LabelServiceName] = Name(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])
	host.Labels[discoveryv1.LabelManagedBy] = "sublet.dev"
	for _, endpoint := range slice.Endpoints {
		// Proxies use only an endpoint's first address.
		address, err := netip.ParseAddr(endpoint.Addresses[0])
		if err != nil || !isOwn(address) && !t.Opens(address) {
			refused = append(refused, endpoint.Addresses[0])
			continue
		}
		host.Endpoints = append(host.Endpoints, discoveryv1.Endpoint{Addresses: endpoint.Addresses[:1], Conditions: endpoint.Conditions})
	}
	return host, refused
}
