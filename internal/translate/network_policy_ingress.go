package translate

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	netutils "k8s.io/utils/net"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// IngressKey labels the host pods whose ingress Sublet restricts, with the policy that decides it: Sublet's
// default or the tenant's own. Policies only add permissions, so the default must not select the latter.
// No ingress policy of Sublet's selects a pod without the label. So an upgrade changes a pod's ingress
// in one step, when it labels the pod, and changes none in a Dedicated tenant of an earlier release.
const IngressKey = "sublet.dev/ingress"

// These are the values of IngressKey. No pod has ingressNone.
const ingressDefault, ingressOwn, ingressNone = "default", "own", "none"

// GovernsIngress reports whether policy decides the sources from which pod, in its namespace, accepts connections.
func GovernsIngress(policy *networkingv1.NetworkPolicy, pod *corev1.Pod) bool {
	return slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeIngress) && selects(&policy.Spec.PodSelector, pod.Labels)
}

// labelForPolicies sets the labels of a host pod that the default policies select.
func (t *Tenant) labelForPolicies(hostLabels map[string]string, around Surroundings) {
	delete(hostLabels, OwnEgressKey)
	if around.OwnEgress {
		hostLabels[OwnEgressKey] = "true"
	}
	switch {
	case !t.Network.RestrictIngress:
		delete(hostLabels, IngressKey)
	case around.OwnIngress:
		hostLabels[IngressKey] = ingressOwn
	default:
		hostLabels[IngressKey] = ingressDefault
	}
}

// buildIngressPolicies returns the policy that denies all ingress, and the one that allows the default sources.
// They are separate from the egress policies, since kube-router applies every rule of a policy in both directions.
func (t *Tenant) buildIngressPolicies() (deny, allow networkingv1.NetworkPolicySpec) {
	policyTypes := []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
	deny = networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{{Key: IngressKey, Operator: metav1.LabelSelectorOpExists}}},
		PolicyTypes: policyTypes,
	}
	allow = networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{IngressKey: ingressDefault}},
		PolicyTypes: policyTypes,
		Ingress:     []networkingv1.NetworkPolicyIngressRule{{From: t.restrictSources(nil)}},
	}
	return deny, allow
}

// restrictSources returns sources, the "from" of a host rule, without other tenants' pods. An empty list means every source.
func (t *Tenant) restrictSources(sources []networkingv1.NetworkPolicyPeer) []networkingv1.NetworkPolicyPeer {
	if !t.Network.RestrictIngress {
		return sources
	}
	if len(sources) == 0 {
		return slices.Concat(t.listPodSources(),
			t.restrictAddresses(block{in: netip.MustParsePrefix("0.0.0.0/0")}), t.restrictAddresses(block{in: netip.MustParsePrefix("::/0")}))
	}
	var restricted []networkingv1.NetworkPolicyPeer
	for _, source := range sources {
		switch {
		case source.IPBlock != nil:
			restricted = append(restricted, t.restrictIPBlock(source)...)
		case source.NamespaceSelector == nil || t.IsGateway() && source.NamespaceSelector.MatchLabels[ViewLabel] == t.View.ID:
			restricted = append(restricted, source)
		default:
			restricted = append(restricted, t.restrictNamespaces(source)...)
		}
	}
	return orNoPeer(restricted)
}

// orNoPeer replaces an empty list, with which a rule would allow every peer, by a peer that matches nothing.
func orNoPeer(peers []networkingv1.NetworkPolicyPeer) []networkingv1.NetworkPolicyPeer {
	if len(peers) == 0 {
		return []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{MatchLabels: map[string]string{IngressKey: ingressNone}}}}
	}
	return peers
}

// listPodSources selects the pods of the tenant, of the host, and of Network.ClientTenants.
func (t *Tenant) listPodSources() []networkingv1.NetworkPolicyPeer {
	sources := t.restrictNamespaces(networkingv1.NetworkPolicyPeer{NamespaceSelector: &metav1.LabelSelector{}})
	if !t.IsGateway() {
		sources = append(sources, networkingv1.NetworkPolicyPeer{PodSelector: &metav1.LabelSelector{}})
	}
	if len(t.Network.ClientTenants) > 0 {
		sources = append(sources, selectTenants(t.Network.ClientTenants))
	}
	return sources
}

func selectTenants(names []string) networkingv1.NetworkPolicyPeer {
	return networkingv1.NetworkPolicyPeer{NamespaceSelector: &metav1.LabelSelector{
		MatchExpressions: []metav1.LabelSelectorRequirement{{Key: v1alpha1.TenantLabel, Operator: metav1.LabelSelectorOpIn, Values: names}},
	}}
}

// restrictNamespaces limits a source that has a namespaceSelector to the host's own pods, and to a Gateway tenant's namespaces.
func (t *Tenant) restrictNamespaces(source networkingv1.NetworkPolicyPeer) []networkingv1.NetworkPolicyPeer {
	// A standalone cluster's namespace has no tenant label, but its pods have.
	host := networkingv1.NetworkPolicyPeer{NamespaceSelector: excludeTenants(source.NamespaceSelector), PodSelector: excludeTenants(source.PodSelector)}
	if !t.IsGateway() {
		return []networkingv1.NetworkPolicyPeer{host}
	}
	return []networkingv1.NetworkPolicyPeer{host, t.restrictToView(source)}
}

// restrictToView limits a peer that has a namespaceSelector to a Gateway tenant's namespaces.
func (t *Tenant) restrictToView(peer networkingv1.NetworkPolicyPeer) networkingv1.NetworkPolicyPeer {
	own := *peer.DeepCopy()
	own.NamespaceSelector.MatchExpressions = append(own.NamespaceSelector.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: ViewLabel, Operator: metav1.LabelSelectorOpIn, Values: []string{t.View.ID}})
	return own
}

func excludeTenants(selector *metav1.LabelSelector) *metav1.LabelSelector {
	restricted := &metav1.LabelSelector{}
	if selector != nil {
		selector.DeepCopyInto(restricted)
	}
	restricted.MatchExpressions = append(restricted.MatchExpressions,
		metav1.LabelSelectorRequirement{Key: v1alpha1.TenantLabel, Operator: metav1.LabelSelectorOpDoesNotExist})
	return restricted
}

// restrictIPBlock replaces the pod addresses in a source by selectors if it contains every pod range of its IP
// family. Otherwise it drops them, since a policy cannot intersect a range with a selector.
func (t *Tenant) restrictIPBlock(source networkingv1.NetworkPolicyPeer) []networkingv1.NetworkPolicyPeer {
	// This parser accepts every form that the API does, such as leading zeros.
	networks, err := netutils.ParseCIDRs(append([]string{source.IPBlock.CIDR}, source.IPBlock.Except...))
	if err != nil {
		return []networkingv1.NetworkPolicyPeer{source} // The host rejects it, and names the field.
	}
	var parsed []netip.Prefix
	for _, network := range networks {
		parsed = append(parsed, prefixes(network.String())...)
	}
	if len(parsed) != len(networks) {
		return nil
	}
	requested := block{parsed[0], parsed[1:]}
	sources := t.restrictAddresses(requested)
	podRanges := slices.DeleteFunc(slices.Clone(t.Network.PodRanges), func(pods netip.Prefix) bool { return pods.Addr().Is4() != requested.in.Addr().Is4() })
	if len(podRanges) > 0 && !slices.ContainsFunc(podRanges, func(pods netip.Prefix) bool { return !(block{in: pods}).isWithin(requested) }) {
		sources = append(sources, t.listPodSources()...)
	}
	return sources
}

// restrictAddresses returns the parts of requested that cannot be the address of another tenant's pod.
func (t *Tenant) restrictAddresses(requested block) []networkingv1.NetworkPolicyPeer {
	limits := []block{{requested.in, slices.Concat(t.Network.PodRanges, t.Network.ForeignPods)}}
	for _, node := range t.Network.NodeAddresses {
		limits = append(limits, block{in: node})
	}
	return requested.intersectAll(limits)
}

// WithPolicies returns around with OwnEgress and OwnIngress set from policies, the tenant's own in the namespace of pod.
func (around Surroundings) WithPolicies(pod *corev1.Pod, policies []networkingv1.NetworkPolicy) Surroundings {
	for _, policy := range policies {
		around.OwnEgress = around.OwnEgress || GovernsEgress(&policy, pod)
		around.OwnIngress = around.OwnIngress || GovernsIngress(&policy, pod)
	}
	return around
}
