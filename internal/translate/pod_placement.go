package translate

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// keepGrantedClasses leaves the host to work out what follows from them.
func keepGrantedClasses(s *podScope) {
	spec := &s.host.Spec
	spec.Priority, spec.PreemptionPolicy, spec.Overhead = nil, nil, nil
	if !s.HostPriorityClass {
		spec.PriorityClassName = ""
	}
	if !s.HostRuntimeClass {
		spec.RuntimeClassName = nil
	}
}

// revealNodes turns the aliases of obfuscated nodes back into their names.
func revealNodes(s *podScope) {
	if !s.Spec.Nodes.Obfuscate {
		return
	}
	names, hostnames := map[string]string{}, map[string]string{}
	for _, node := range s.Nodes() {
		names[s.NodeName(node.Name)], hostnames[s.NodeName(node.Name)] = node.Name, node.Labels[corev1.LabelHostname]
	}
	spec := &s.host.Spec
	spec.NodeName = cmp.Or(names[spec.NodeName], spec.NodeName)
	if hostname, ok := hostnames[spec.NodeSelector[corev1.LabelHostname]]; ok {
		spec.NodeSelector[corev1.LabelHostname] = hostname
	}
	reveal := func(requirements []corev1.NodeSelectorRequirement, key string, hidden map[string]string) {
		for _, requirement := range requirements {
			for i, value := range requirement.Values {
				if requirement.Key == key {
					requirement.Values[i] = cmp.Or(hidden[value], value)
				}
			}
		}
	}
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil {
		return
	}
	var terms []corev1.NodeSelectorTerm
	if required := spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		terms = append(terms, required.NodeSelectorTerms...)
	}
	for _, preferred := range spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution {
		terms = append(terms, preferred.Preference)
	}
	for _, term := range terms {
		reveal(term.MatchFields, metav1.ObjectNameField, names)
		reveal(term.MatchExpressions, corev1.LabelHostname, hostnames)
	}
}

// place keeps the pod to the tenant's pool, which the kubelet checks whoever schedules.
func place(s *podScope) {
	spec := &s.host.Spec
	spec.SchedulerName, spec.SchedulingGates = "", nil
	if s.OwnScheduler() {
		// It has seen to these, by labels that the host's nodes may not have.
		spec.NodeSelector, spec.Affinity, spec.TopologySpreadConstraints = nil, nil, nil
	} else if spec.NodeName != "" {
		requireNode(spec)
	}
	spec.NodeSelector = labels.Merge(spec.NodeSelector, s.Spec.Placement.NodeSelector)
	spec.Tolerations = append(spec.Tolerations, s.Spec.Placement.Tolerations...)
}

// requireNode sends a pod that names its node through the host's scheduler all the
// same, so that naming one cannot get around its taints or its capacity.
func requireNode(spec *corev1.PodSpec) {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	if spec.Affinity.NodeAffinity == nil {
		spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	required := &spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if *required == nil {
		*required = &corev1.NodeSelector{NodeSelectorTerms: make([]corev1.NodeSelectorTerm, 1)}
	}
	for i := range (*required).NodeSelectorTerms {
		term := &(*required).NodeSelectorTerms[i]
		term.MatchFields = append(term.MatchFields,
			corev1.NodeSelectorRequirement{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{spec.NodeName}})
	}
	// A pod that names its node is not subject to these.
	spec.NodeName, spec.Affinity.PodAffinity, spec.Affinity.PodAntiAffinity, spec.TopologySpreadConstraints = "", nil, nil, nil
}
