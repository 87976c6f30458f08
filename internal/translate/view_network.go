package translate

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
)

// PassesAnnotation reports whether the host's controllers may see an annotation on a
// Gateway tenant's Service or Ingress. The others are stored under OwnKey.
func (t *Tenant) PassesAnnotation(key string) bool {
	switch key {
	case corev1.LastAppliedConfigAnnotation, corev1.AnnotationTopologyMode, corev1.AnnotationLoadBalancerSourceRangesKey, legacyClassKey:
		return true
	}
	return !IsSublets(key) && (t.allowsAnnotation(key) || safeOnIngress(key, ""))
}

// CheckAnnotations refuses the new annotations of a Gateway tenant's Service or Ingress that could harm others.
func (t *Tenant) CheckAnnotations(annotations, old map[string]string) error {
	for key, value := range annotations {
		switch had, ok := old[key]; {
		case ok && had == value, IsSublets(key), t.allowsAnnotation(key):
		case !t.PassesAnnotation(key), safeOnIngress(key, "") && !safeOnIngress(key, value):
			return fmt.Errorf("the host's admin has not allowed the annotation %s, or its value", key)
		case isSecretAnnotation(key) && strings.Contains(value, "/"):
			return fmt.Errorf("the annotation %s must name a Secret with no namespace", key)
		}
	}
	return nil
}

// CheckEgress refuses a Gateway tenant's policy that, as the tenant wrote it, would let its pods past the tenant's boundary.
func (t *Tenant) CheckEgress(policy *networkingv1.NetworkPolicy) error {
	if t.isOpen() {
		return nil
	}
	for i, rule := range ShownPolicy(policy).Spec.Egress {
		if len(rule.To) == 0 || slices.ContainsFunc(rule.To, t.isBeyondBoundary) {
			return fmt.Errorf("spec.egress[%d] would open the cluster's boundary: name its pods, its namespaces or public ranges under \"to\", "+
				"or use a Virtual tenant, which cuts such a rule down. The API and DNS need no rule", i)
		}
	}
	return nil
}

func (t *Tenant) isBeyondBoundary(peer networkingv1.NetworkPolicyPeer) bool {
	if peer.IPBlock == nil {
		return peer.NamespaceSelector != nil && peer.NamespaceSelector.MatchLabels[ViewLabel] != t.View.ID
	}
	in, err := netip.ParsePrefix(peer.IPBlock.CIDR)
	wanted := block{in.Masked(), prefixes(peer.IPBlock.Except...)}
	return err != nil || !slices.ContainsFunc(t.outside(), wanted.isWithin)
}

func (b block) isWithin(limit block) bool {
	return coversPrefix(limit.in, b.in) && !slices.ContainsFunc(limit.except, func(closed netip.Prefix) bool {
		return closed.Overlaps(b.in) && !slices.ContainsFunc(b.except, func(except netip.Prefix) bool { return coversPrefix(except, closed) })
	})
}
