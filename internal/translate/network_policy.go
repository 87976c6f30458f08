package translate

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// NetworkPolicy is the host copy of a policy, with each rule cut down to the
// tenant's boundary. kubeSystem has the labels of that namespace, where rules look for DNS.
func (t *Tenant) NetworkPolicy(policy *networkingv1.NetworkPolicy, kubeSystem labels.Set) *networkingv1.NetworkPolicy {
	host := &networkingv1.NetworkPolicy{ObjectMeta: t.Meta(policy), Spec: networkingv1.NetworkPolicySpec{
		PodSelector: *podsIn(&policy.Spec.PodSelector, policy.Namespace),
		PolicyTypes: policy.Spec.PolicyTypes,
	}}
	for _, rule := range policy.Spec.Ingress {
		host.Spec.Ingress = append(host.Spec.Ingress, t.ingress(rule, policy.Namespace))
	}
	for _, rule := range policy.Spec.Egress {
		host.Spec.Egress = append(host.Spec.Egress, t.egress(rule, policy.Namespace, kubeSystem)...)
	}
	return host
}

// GovernsEgress reports whether a policy decides where a pod in its namespace may connect.
func GovernsEgress(policy *networkingv1.NetworkPolicy, pod *corev1.Pod) bool {
	return slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) && selects(&policy.Spec.PodSelector, pod.Labels)
}

func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

func podPeer(peer networkingv1.NetworkPolicyPeer, namespace string) networkingv1.NetworkPolicyPeer {
	pods := cmp.Or(peer.PodSelector, &metav1.LabelSelector{})
	if peer.NamespaceSelector == nil {
		return networkingv1.NetworkPolicyPeer{PodSelector: podsIn(pods, namespace)}
	}
	return networkingv1.NetworkPolicyPeer{PodSelector: podsInSelected(pods, peer.NamespaceSelector)}
}

func (t *Tenant) ingress(rule networkingv1.NetworkPolicyIngressRule, namespace string) networkingv1.NetworkPolicyIngressRule {
	host := networkingv1.NetworkPolicyIngressRule{Ports: rule.Ports}
	for _, peer := range rule.From {
		if peer.IPBlock != nil {
			host.From = append(host.From, peer)
			continue
		}
		host.From = append(host.From, podPeer(peer, namespace))
		// "Every pod" includes the host's ingress controller, which the tenant cannot name.
		if peer.NamespaceSelector != nil && peer.NamespaceSelector.Size() == 0 && peer.PodSelector.Size() == 0 {
			host.From = append(host.From, networkingv1.NetworkPolicyPeer{NamespaceSelector: &metav1.LabelSelector{
				MatchExpressions: []metav1.LabelSelectorRequirement{{Key: v1alpha1.TenantLabel, Operator: metav1.LabelSelectorOpDoesNotExist}},
			}})
		}
	}
	host.From = t.restrictSources(host.From)
	return host
}

func (t *Tenant) egress(rule networkingv1.NetworkPolicyEgressRule, namespace string, kubeSystem labels.Set) []networkingv1.NetworkPolicyEgressRule {
	var peers []networkingv1.NetworkPolicyPeer
	var blocks []block
	var toDNS bool
	if len(rule.To) == 0 {
		blocks = []block{{in: netip.MustParsePrefix("0.0.0.0/0")}, {in: netip.MustParsePrefix("::/0")}}
		peers = []networkingv1.NetworkPolicyPeer{{PodSelector: &metav1.LabelSelector{}}}
		if t.IsGateway() {
			peers[0].NamespaceSelector = t.View.HostSelector(&metav1.LabelSelector{})
		}
	}
	for _, peer := range rule.To {
		if peer.IPBlock == nil {
			peers = append(peers, podPeer(peer, namespace))
			inKubeSystem := selects(peer.NamespaceSelector, kubeSystem) || peer.NamespaceSelector == nil && namespace == metav1.NamespaceSystem
			toDNS = toDNS || inKubeSystem && (peer.PodSelector == nil || selects(peer.PodSelector, labels.Set{"k8s-app": "kube-dns"}))
			continue
		}
		for _, in := range prefixes(peer.IPBlock.CIDR) {
			blocks = append(blocks, block{in, prefixes(peer.IPBlock.Except...)})
		}
	}
	limits := t.outside()
	if t.isOpen() {
		limits = []block{{in: netip.MustParsePrefix("0.0.0.0/0")}, {in: netip.MustParsePrefix("::/0")}}
	}
	for _, wanted := range blocks {
		peers = append(peers, wanted.intersectAll(limits)...)
	}

	var rules []networkingv1.NetworkPolicyEgressRule
	if len(rule.To) == 0 && t.isOpen() {
		rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: t.listOpenDestinations(), Ports: rule.Ports})
	} else if len(peers) > 0 { // A rule with no peers would allow all.
		rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: peers, Ports: rule.Ports})
	}
	// The host sees connections to the API and DNS at the server's address and ports.
	reaches := func(server Server) bool {
		return slices.ContainsFunc(blocks, func(b block) bool { return b.contains(server.ClusterIP) })
	}
	if reaches(t.API) && allowsPort(rule.Ports, corev1.ProtocolTCP, 443) {
		rules = append(rules, t.API.Rule(corev1.ProtocolTCP))
	}
	for _, protocol := range []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP} {
		if (toDNS || reaches(t.DNS)) && allowsPort(rule.Ports, protocol, 53) {
			rules = append(rules, t.DNS.Rule(protocol))
		}
	}
	for _, service := range t.HostServices {
		if address, _ := netip.ParseAddr(service.Spec.ClusterIP); len(rule.To) == 0 || reaches(Server{ClusterIP: address}) {
			rules = append(rules, service.rules(rule.Ports)...)
		}
	}
	return rules
}

// listOpenDestinations is the "to" of an Open tenant's rule that allows everything. It is empty unless Network.RestrictOpenEgress is set.
func (t *Tenant) listOpenDestinations() []networkingv1.NetworkPolicyPeer {
	if !t.Network.RestrictOpenEgress {
		return nil
	}
	destinations := append(t.listPodSources(),
		networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: "0.0.0.0/0"}}, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: "::/0"}})
	if len(t.Network.OpenTenants) > 0 {
		destinations = append(destinations, selectTenants(t.Network.OpenTenants))
	}
	return destinations
}

func allowsPort(ports []networkingv1.NetworkPolicyPort, protocol corev1.Protocol, number int32) bool {
	return len(ports) == 0 || slices.ContainsFunc(ports, func(port networkingv1.NetworkPolicyPort) bool {
		return ptr.Deref(port.Protocol, corev1.ProtocolTCP) == protocol &&
			(port.Port == nil || port.Port.IntVal <= number && number <= ptr.Deref(port.EndPort, port.Port.IntVal))
	})
}
