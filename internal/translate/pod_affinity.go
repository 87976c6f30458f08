package translate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// scopeAffinity makes rules about other pods mean the tenant's pods, in the
// tenant's namespaces. The tenant's API has already merged matchLabelKeys into
// each selector.
func scopeAffinity(s *podScope) {
	spec := &s.host.Spec
	for i := range spec.TopologySpreadConstraints {
		constraint := &spec.TopologySpreadConstraints[i]
		constraint.LabelSelector, constraint.MatchLabelKeys = podsIn(constraint.LabelSelector, s.pod.Namespace), nil
	}
	if spec.Affinity == nil {
		return
	}
	if rules := spec.Affinity.PodAffinity; rules != nil {
		s.scopeTerms(rules.RequiredDuringSchedulingIgnoredDuringExecution, rules.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if rules := spec.Affinity.PodAntiAffinity; rules != nil {
		required := splitTerms(rules.RequiredDuringSchedulingIgnoredDuringExecution)
		s.scopeTerms(required, rules.PreferredDuringSchedulingIgnoredDuringExecution)
		rules.RequiredDuringSchedulingIgnoredDuringExecution = required
	}
}

// splitTerms turns "avoid the listed or the selected namespaces" into two terms,
// since one label selector cannot say "or".
func splitTerms(terms []corev1.PodAffinityTerm) []corev1.PodAffinityTerm {
	for i := range terms {
		if term := terms[i]; len(term.Namespaces) > 0 && term.NamespaceSelector != nil {
			terms[i].NamespaceSelector, term.Namespaces = nil, nil
			terms = append(terms, term)
		}
	}
	return terms
}

func (s *podScope) scopeTerms(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm) {
	for i := range required {
		required[i] = s.scopeTerm(required[i])
	}
	for i := range preferred {
		preferred[i].PodAffinityTerm = s.scopeTerm(preferred[i].PodAffinityTerm)
	}
}

func (s *podScope) scopeTerm(term corev1.PodAffinityTerm) corev1.PodAffinityTerm {
	host := corev1.PodAffinityTerm{TopologyKey: term.TopologyKey}
	switch {
	case term.NamespaceSelector != nil && len(term.Namespaces) == 0:
		host.LabelSelector = podsInSelected(term.LabelSelector, term.NamespaceSelector)
	case len(term.Namespaces) == 0:
		host.LabelSelector = podsIn(term.LabelSelector, s.pod.Namespace)
	default:
		host.LabelSelector = podsIn(term.LabelSelector, append(term.Namespaces, s.selectedNamespaces(term.NamespaceSelector)...)...)
	}
	return host
}

func (s *podScope) selectedNamespaces(by *metav1.LabelSelector) []string {
	selector, err := metav1.LabelSelectorAsSelector(by)
	if by == nil || err != nil {
		return nil
	}
	var names []string
	for _, namespace := range s.Namespaces() {
		if selector.Matches(labels.Set(namespace.Labels)) {
			names = append(names, namespace.Name)
		}
	}
	slices.Sort(names)
	return names
}
