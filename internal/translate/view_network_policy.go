package translate

import (
	"cmp"
	"encoding/json"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// writtenPeersKey is the annotation in which a Gateway tenant's policy keeps the peers that the tenant wrote, while its rules
// on the host have restricted ones. It has one writtenPeers for each ingress rule and then each egress rule. Its JSON is a stored format.
const writtenPeersKey = "sublet.dev/written-peers"

type writtenPeers struct {
	// Hash identifies the direction of the rule and its restricted peers.
	Hash  string                           `json:"hash"`
	Peers []networkingv1.NetworkPolicyPeer `json:"peers,omitempty"`
}

// rulePeers is the "from" or the "to" of one rule.
type rulePeers struct {
	direction networkingv1.PolicyType
	peers     *[]networkingv1.NetworkPolicyPeer
}

func listRulePeers(policy *networkingv1.NetworkPolicy) (rules []rulePeers) {
	for index := range policy.Spec.Ingress {
		rules = append(rules, rulePeers{networkingv1.PolicyTypeIngress, &policy.Spec.Ingress[index].From})
	}
	for index := range policy.Spec.Egress {
		rules = append(rules, rulePeers{networkingv1.PolicyTypeEgress, &policy.Spec.Egress[index].To})
	}
	return rules
}

func (r rulePeers) computeHash() string {
	encoded, _ := json.Marshal(writtenPeers{Peers: *r.peers}) // API types always encode.
	return hash(string(r.direction) + string(encoded))
}

// HostPolicy is what the host stores for a Gateway tenant's policy: its rules are restricted to the tenant's boundary.
// Each rule of policy may be as the tenant wrote it or, after a patch, as the host has it. old is the stored policy, or an empty one.
func (t *Tenant) HostPolicy(policy, old *networkingv1.NetworkPolicy) *networkingv1.NetworkPolicy {
	host := restorePeers(policy, cmp.Or(policy.Annotations[writtenPeersKey], old.Annotations[writtenPeersKey]))
	var entries []writtenPeers
	var changed bool
	for _, rule := range listRulePeers(host) {
		written, writtenHash := *rule.peers, rule.computeHash()
		if rule.direction == networkingv1.PolicyTypeIngress {
			*rule.peers = t.restrictSources(written)
		} else {
			*rule.peers = t.restrictDestinations(written)
		}
		entry := writtenPeers{Hash: rule.computeHash(), Peers: written}
		entries, changed = append(entries, entry), changed || entry.Hash != writtenHash
	}
	if changed {
		encoded, _ := json.Marshal(entries) // API types always encode.
		metav1.SetMetaDataAnnotation(&host.ObjectMeta, writtenPeersKey, string(encoded))
	}
	return host
}

// restrictDestinations returns the part of destinations, the "to" of a Gateway tenant's rule, that is within the tenant's boundary.
// CheckEgress denies a new rule that is not, but the boundary can narrow later.
func (t *Tenant) restrictDestinations(destinations []networkingv1.NetworkPolicyPeer) []networkingv1.NetworkPolicyPeer {
	if t.isOpen() && !t.Network.RestrictOpenEgress {
		return destinations
	}
	if t.isOpen() && len(destinations) == 0 {
		return t.listOpenDestinations()
	}
	if len(destinations) == 0 {
		destinations = []networkingv1.NetworkPolicyPeer{
			{NamespaceSelector: &metav1.LabelSelector{}}, {IPBlock: &networkingv1.IPBlock{CIDR: "0.0.0.0/0"}}, {IPBlock: &networkingv1.IPBlock{CIDR: "::/0"}},
		}
	}
	var restricted []networkingv1.NetworkPolicyPeer
	for _, destination := range destinations {
		switch {
		case !t.isBeyondBoundary(destination), t.isOpen() && destination.IPBlock != nil:
			restricted = append(restricted, destination)
		case destination.IPBlock == nil:
			restricted = append(restricted, t.restrictToView(destination))
		default:
			for _, in := range prefixes(destination.IPBlock.CIDR) {
				restricted = append(restricted, block{in, prefixes(destination.IPBlock.Except...)}.intersectAll(t.outside())...)
			}
		}
	}
	return orNoPeer(restricted)
}

// ShownPolicy undoes HostPolicy.
func ShownPolicy(host *networkingv1.NetworkPolicy) *networkingv1.NetworkPolicy {
	return restorePeers(host, host.Annotations[writtenPeersKey])
}

func restorePeers(policy *networkingv1.NetworkPolicy, annotation string) *networkingv1.NetworkPolicy {
	policy = policy.DeepCopy()
	delete(policy.Annotations, writtenPeersKey)
	var entries []writtenPeers
	if err := json.Unmarshal([]byte(annotation), &entries); err != nil {
		return policy
	}
	for index, rule := range listRulePeers(policy) {
		ruleHash := rule.computeHash()
		// Two rules can have equal restricted peers, so the rule's own entry comes first. A patch may have moved the rule.
		if index < len(entries) && entries[index].Hash == ruleHash {
			*rule.peers = entries[index].Peers
		} else if moved := slices.IndexFunc(entries, func(entry writtenPeers) bool { return entry.Hash == ruleHash }); moved >= 0 {
			*rule.peers = entries[moved].Peers
		}
	}
	return policy
}
