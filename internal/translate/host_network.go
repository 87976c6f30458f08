package translate

import (
	"net/netip"
	"reflect"
	"slices"
)

// HostNetwork is what the server has observed of the host's pod network, as it applies to one tenant.
// The zero value restricts nothing.
type HostNetwork struct {
	// RestrictIngress limits the sources from which the tenant's pods accept connections.
	RestrictIngress bool `json:"RestrictIngress,omitempty"`
	// PodRanges contain only the addresses of pods and NodeAddresses.
	PodRanges []netip.Prefix `json:"PodRanges,omitempty"`
	// NodeAddresses are the addresses in PodRanges from which nodes connect, such as those of bridges and tunnels.
	NodeAddresses []netip.Prefix `json:"NodeAddresses,omitempty"`
	// ForeignPods are the addresses outside PodRanges of other tenants' pods whose egress policy lets them reach pods.
	ForeignPods []netip.Prefix `json:"ForeignPods,omitempty"`
	// ClientTenants name one of this tenant's Services in their spec.isolation.allowedServices.
	ClientTenants []string `json:"ClientTenants,omitempty"`
	// RestrictOpenEgress keeps an Open tenant's pods from isolated tenants' pods on a host where RestrictIngress
	// cannot, since an ipBlock matches neither pods nor nodes there. OpenTenants are those whose pods they still reach.
	RestrictOpenEgress bool     `json:"RestrictOpenEgress,omitempty"`
	OpenTenants        []string `json:"OpenTenants,omitempty"`
	// PendingMessage, if set, says why new pods must stay Pending.
	PendingMessage string `json:"PendingMessage,omitempty"`
	// StartupChecks are set on a host that applies NetworkPolicies late. Each is a StartupDelay, or an
	// ADDRESS:PORT that must become unreachable before a pod's own containers start.
	StartupChecks []string `json:"StartupChecks,omitempty"`
}

// Equal reports whether all fields are equal.
func (n HostNetwork) Equal(other HostNetwork) bool { return reflect.DeepEqual(n, other) }

// MergePrefixes returns the shortest sorted list that contains exactly the addresses of ranges.
func MergePrefixes(ranges []netip.Prefix) []netip.Prefix {
	var merged []netip.Prefix
	for _, next := range slices.SortedFunc(slices.Values(ranges), netip.Prefix.Compare) {
		if len(merged) > 0 && coversPrefix(merged[len(merged)-1], next) {
			continue
		}
		for len(merged) > 0 {
			last, parent := merged[len(merged)-1], netip.PrefixFrom(next.Addr(), next.Bits()-1).Masked()
			if last.Bits() != next.Bits() || !parent.Contains(last.Addr()) {
				break
			}
			merged, next = merged[:len(merged)-1], parent
		}
		merged = append(merged, next)
	}
	return merged
}

func coversPrefix(outer, inner netip.Prefix) bool {
	return outer.Overlaps(inner) && outer.Bits() <= inner.Bits()
}

// CanReach reports whether the egress boundary of an isolated tenant may include address, which is not one of its own pods.
func (t *Tenant) CanReach(address netip.Addr) bool {
	for _, service := range t.HostServices {
		for _, slice := range service.Slices {
			for _, endpoint := range slice.Endpoints {
				if slices.Contains(endpoint.Addresses, address.String()) {
					return true
				}
			}
		}
	}
	return slices.ContainsFunc(t.outside(), func(allowed block) bool { return allowed.contains(address) })
}
