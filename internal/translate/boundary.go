package translate

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// OwnEgressKey marks the host pods whose egress a policy of the tenant's governs.
// Policies only add permissions, so the default one must leave these pods out.
const OwnEgressKey = "sublet.dev/own-egress"

const (
	denyPolicy, isolationPolicy               = "sublet-deny", "sublet-isolation"
	denyIngressPolicy, isolationIngressPolicy = "sublet-deny-ingress", "sublet-isolation-ingress"
)

// IsDefaultPolicy reports whether a name is that of one of DefaultPolicies.
func IsDefaultPolicy(name string) bool {
	return slices.Contains([]string{denyPolicy, isolationPolicy, denyIngressPolicy, isolationIngressPolicy}, name)
}

// DefaultPolicies close the tenant's pods, and open them up to the tenant's boundary. They are by name.
func (t *Tenant) DefaultPolicies() map[string]networkingv1.NetworkPolicySpec {
	egress := []networkingv1.PolicyType{networkingv1.PolicyTypeEgress}
	var own map[string]string
	if t.Standalone {
		own = map[string]string{v1alpha1.TenantLabel: t.Name}
	}
	closed := networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: own}, PolicyTypes: egress}
	if t.IsGateway() { // Its policies are not translated, so they could not name the server.
		closed.Egress = []networkingv1.NetworkPolicyEgressRule{t.API.Rule(corev1.ProtocolTCP), t.DNS.Rule(corev1.ProtocolTCP), t.DNS.Rule(corev1.ProtocolUDP)}
	}
	denyIngress, allowIngress := t.buildIngressPolicies()
	return map[string]networkingv1.NetworkPolicySpec{
		denyPolicy:             closed,
		denyIngressPolicy:      denyIngress,
		isolationIngressPolicy: allowIngress,
		isolationPolicy: {
			PodSelector: metav1.LabelSelector{MatchLabels: own, MatchExpressions: []metav1.LabelSelectorRequirement{{Key: OwnEgressKey, Operator: metav1.LabelSelectorOpDoesNotExist}}},
			PolicyTypes: egress,
			Egress:      t.egress(networkingv1.NetworkPolicyEgressRule{}, "", nil),
		},
	}
}

func (t *Tenant) isOpen() bool { return t.Spec.Isolation.Network == v1alpha1.NetworkOpen }

func (t *Tenant) allowedRanges() []netip.Prefix { return prefixes(t.Spec.Isolation.AllowedRanges...) }

// Opens reports whether an address is in a range that the admin has allowed.
func (t *Tenant) Opens(address netip.Addr) bool {
	return slices.ContainsFunc(t.allowedRanges(), func(allowed netip.Prefix) bool { return allowed.Contains(address) })
}

func prefixes(cidrs ...string) []netip.Prefix {
	var parsed []netip.Prefix
	for _, cidr := range cidrs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			parsed = append(parsed, prefix.Masked())
		}
	}
	return parsed
}

// block is the addresses in one range, less some others.
type block struct {
	in     netip.Prefix
	except []netip.Prefix
}

// public is the internet, less the ranges in closed.
func public(closed ...netip.Prefix) []block {
	private := prefixes("10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "168.63.129.16/32", "169.254.0.0/16",
		"172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3")
	return []block{{netip.MustParsePrefix("0.0.0.0/0"), append(private, closed...)}, {netip.MustParsePrefix("2000::/3"), closed}}
}

// PublicOnly drops the ranges that isolation closes anyway.
func PublicOnly(ranges []netip.Prefix) []netip.Prefix {
	internet := public()
	return slices.DeleteFunc(ranges, func(r netip.Prefix) bool { return !internet[0].contains(r.Addr()) && !internet[1].contains(r.Addr()) })
}

// outside is what isolated pods may reach beside their own tenant. The server is
// never in it: other tenants' DNS is there, and a query carries no credential.
func (t *Tenant) outside() []block {
	server := netip.PrefixFrom(t.API.Target.Addr(), t.API.Target.Addr().BitLen())
	blocks := public(append(PublicOnly([]netip.Prefix{server}), t.HostRanges...)...)
	for _, allowed := range t.allowedRanges() {
		blocks = append(blocks, block{allowed, []netip.Prefix{server}})
	}
	return blocks
}

func (b block) contains(address netip.Addr) bool {
	return b.in.Contains(address) && !slices.ContainsFunc(b.except, func(except netip.Prefix) bool { return except.Contains(address) })
}

// intersect returns nil if the blocks share no address. Two ranges that overlap at all are nested.
func (b block) intersect(other block) *networkingv1.IPBlock {
	if !b.in.Overlaps(other.in) {
		return nil
	}
	in := b.in
	if other.in.Bits() > in.Bits() {
		in = other.in
	}
	both := &networkingv1.IPBlock{CIDR: in.String()}
	for _, except := range slices.Concat(b.except, other.except) {
		switch {
		case !except.Overlaps(in):
		case except.Bits() <= in.Bits():
			return nil
		default:
			both.Except = append(both.Except, except.String())
		}
	}
	return both
}

// intersectAll returns a peer for each of limits that shares an address with b.
func (b block) intersectAll(limits []block) (peers []networkingv1.NetworkPolicyPeer) {
	for _, limit := range limits {
		if both := b.intersect(limit); both != nil {
			peers = append(peers, networkingv1.NetworkPolicyPeer{IPBlock: both})
		}
	}
	return peers
}

// Rule allows connections to where the Service leads.
func (s Server) Rule(protocol corev1.Protocol) networkingv1.NetworkPolicyEgressRule {
	address := s.Target.Addr()
	to := networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: netip.PrefixFrom(address, address.BitLen()).String()}}
	if s.Own {
		to = networkingv1.NetworkPolicyPeer{PodSelector: &metav1.LabelSelector{MatchLabels: ControlPlaneLabels()}}
	} else if s.InPod {
		to = networkingv1.NetworkPolicyPeer{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: v1alpha1.SystemNamespace}},
			PodSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{v1alpha1.ServerLabel: v1alpha1.ServerName}},
		}
	}
	return networkingv1.NetworkPolicyEgressRule{
		To:    []networkingv1.NetworkPolicyPeer{to},
		Ports: []networkingv1.NetworkPolicyPort{{Protocol: &protocol, Port: new(intstr.FromInt32(int32(s.Target.Port())))}},
	}
}

// rules lead to the Service's backends, which is where the host sees a connection go.
// They cover those of its ports that allowed does.
func (h HostService) rules(allowed []networkingv1.NetworkPolicyPort) (rules []networkingv1.NetworkPolicyEgressRule) {
	for _, port := range h.Spec.Ports {
		if !allowsPort(allowed, port.Protocol, port.Port) {
			continue
		}
		if len(h.Spec.Selector) > 0 {
			rules = append(rules, networkingv1.NetworkPolicyEgressRule{
				To: []networkingv1.NetworkPolicyPeer{{
					NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: h.Namespace}},
					PodSelector:       &metav1.LabelSelector{MatchLabels: h.Spec.Selector},
				}},
				Ports: []networkingv1.NetworkPolicyPort{{Protocol: &port.Protocol, Port: &port.TargetPort}},
			})
		}
		for _, slice := range h.Slices {
			i := slices.IndexFunc(slice.Ports, func(p discoveryv1.EndpointPort) bool { return ptr.Deref(p.Name, "") == port.Name && p.Port != nil })
			for _, endpoint := range slice.Endpoints {
				if address, err := netip.ParseAddr(endpoint.Addresses[0]); err == nil && i >= 0 {
					rules = append(rules, Server{Target: netip.AddrPortFrom(address, uint16(*slice.Ports[i].Port))}.Rule(port.Protocol)) //nolint:gosec // A valid port.
				}
			}
		}
	}
	return rules
}
