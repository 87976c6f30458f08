package translate

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"
)

func allowsAddress(rules []networkingv1.NetworkPolicyEgressRule, address netip.Addr) bool {
	return slices.ContainsFunc(rules, func(rule networkingv1.NetworkPolicyEgressRule) bool {
		// Rules with ports are those for the tenant's API and DNS.
		return len(rule.Ports) == 0 && (len(rule.To) == 0 || slices.ContainsFunc(rule.To, func(peer networkingv1.NetworkPolicyPeer) bool {
			return peer.IPBlock != nil && block{netip.MustParsePrefix(peer.IPBlock.CIDR), prefixes(peer.IPBlock.Except...)}.contains(address)
		}))
	})
}

// A policy's copy allows an address just when both the policy and the tenant's boundary do.
func TestPoliciesNarrowAndNeverWiden(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	tenant := teamA()
	tenant.Spec.Isolation.AllowedRanges = []string{"10.1.0.0/16", "192.0.2.0/24"}
	boundary := tenant.DefaultPolicies()["sublet-isolation"].Egress
	inside := map[string]bool{
		"1.1.1.1": true, "10.1.2.3": true, "192.0.2.2": true, "2001:db8::1": true,
		"10.244.1.5": false, "169.254.169.254": false, "172.30.0.11": false, "192.0.2.1": false, "fd00::1": false,
	}
	var addresses []netip.Addr
	for text, want := range inside {
		if addresses = append(addresses, netip.MustParseAddr(text)); allowsAddress(boundary, netip.MustParseAddr(text)) != want {
			t.Errorf("the boundary is wrong about %s", text)
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	around := func() string {
		address := addresses[random.IntN(len(addresses))]
		return netip.PrefixFrom(address, random.IntN(33)).Masked().String()
	}
	for range 5000 {
		rule := networkingv1.NetworkPolicyEgressRule{}
		for range random.IntN(3) {
			rule.To = append(rule.To, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: around(), Except: []string{around()}[:random.IntN(2)]}})
		}
		rules := []networkingv1.NetworkPolicyEgressRule{rule}
		host := tenant.NetworkPolicy(&networkingv1.NetworkPolicy{Spec: networkingv1.NetworkPolicySpec{Egress: rules}}, nil)
		for _, address := range addresses {
			if got := allowsAddress(host.Spec.Egress, address); got != (allowsAddress(rules, address) && inside[address.String()]) {
				t.Fatalf("%v became %v, which is wrong about %s", rule, host.Spec.Egress, address)
			}
		}
	}
}
