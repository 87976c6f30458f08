package translate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// viewedFields are those of the downward API that would show the host's names, or Sublet's marks.
func viewedFields() []string {
	return []string{"metadata.namespace", "metadata.labels", "metadata.annotations"}
}

// HostPod is what the host stores for a Gateway tenant's pod. pod may be as the tenant sees it, as
// the host has it, or a mix of both, which is what a patch makes. old is nil for a create.
func (t *Tenant) HostPod(pod, old *corev1.Pod, around Surroundings) *corev1.Pod {
	own := t.ShownPod(pod)
	s := &podScope{Tenant: t, Surroundings: around, pod: own, host: own.DeepCopy()}
	s.pod.Namespace = t.View.Namespace(pod.Namespace)
	s.host.Labels, s.host.Annotations = labels.Merge(own.Labels, labels.Set{v1alpha1.TenantLabel: t.Name}), labels.Merge(own.Annotations, nil)
	t.labelForPolicies(s.host.Labels, around)
	s.Services, s.Keys = []*corev1.Service{t.apiService()}, func(Reference) []string { return nil }
	s.rewriteFields(func(path string) bool { return slices.Contains(viewedFields(), path) })
	if old != nil && equality.Semantic.DeepEqual(own.Spec, t.ShownPod(old).Spec) {
		s.host.Spec = old.Spec
		t.annotateStartupChecks(s.host)
		return s.host
	}

	for _, step := range []func(*podScope){setServiceVariables, useTenantDNS, scopeTokens, scopeNamespaces, limitTolerations, addFullName} {
		step(s)
	}
	if old == nil {
		s.admitNew()
		addStartupChecks(s)
	} else {
		s.keepAdmitted(old)
		s.keepStartupChecks(old)
		t.annotateStartupChecks(s.host)
	}
	return s.host
}

// admitNew makes the changes that the tenant gets to see.
func (s *podScope) admitNew() {
	spec := &s.host.Spec
	if spec.PriorityClassName != "" && !s.HostPriorityClass {
		spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = "", new(int32(0)), new(corev1.PreemptLowerPriority)
	}
	if len(s.Spec.Placement.NodeSelector) > 0 {
		spec.NodeSelector = labels.Merge(spec.NodeSelector, s.Spec.Placement.NodeSelector)
	}
	s.tolerate(s.Spec.Placement.Tolerations)
	if s.Network.PendingMessage != "" && spec.NodeName == "" { // CheckPod denies a pod that names its node, which can have no gate.
		addEnforcementGate(spec)
	}
}

// keepAdmitted lets a pod's manifest be applied again, although admitNew has changed it.
func (s *podScope) keepAdmitted(old *corev1.Pod) {
	spec := &s.host.Spec
	if !s.HostPriorityClass {
		spec.PriorityClassName = old.Spec.PriorityClassName
	}
	for key := range s.Spec.Placement.NodeSelector {
		if value, ok := old.Spec.NodeSelector[key]; ok {
			spec.NodeSelector = labels.Merge(spec.NodeSelector, labels.Set{key: value})
		}
	}
	s.tolerate(old.Spec.Tolerations)
	if slices.ContainsFunc(old.Spec.SchedulingGates, isEnforcementGate) {
		addEnforcementGate(spec)
	}
	if have, want := slices.IndexFunc(old.Spec.InitContainers, isHostsHelper), slices.IndexFunc(spec.InitContainers, isHostsHelper); have >= 0 && want >= 0 {
		spec.InitContainers[want] = old.Spec.InitContainers[have]
	}
}

func (s *podScope) tolerate(tolerations []corev1.Toleration) {
	for _, toleration := range tolerations {
		if !slices.ContainsFunc(s.host.Spec.Tolerations, func(have corev1.Toleration) bool { return have.MatchToleration(&toleration) }) {
			s.host.Spec.Tolerations = append(s.host.Spec.Tolerations, toleration)
		}
	}
}

func (t *Tenant) apiService() *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "kubernetes"},
		Spec:       corev1.ServiceSpec{ClusterIP: t.API.ClusterIP.String(), Ports: []corev1.ServicePort{{Name: "https", Port: 443, Protocol: corev1.ProtocolTCP}}},
	}
}

func scopeTokens(s *podScope) { renameAudiences(&s.host.Spec, s.View.HostAudience) }

func renameAudiences(spec *corev1.PodSpec, rename func(string) string) {
	eachProjection(spec, func(source *corev1.VolumeProjection) {
		if token := source.ServiceAccountToken; token != nil {
			token.Audience = rename(token.Audience)
		}
	})
}

func scopeNamespaces(s *podScope) {
	renameTerms(&s.host.Spec, s.View.HostNamespace, s.View.HostSelector)
}

func renameTerms(spec *corev1.PodSpec, name func(string) string, selector func(*metav1.LabelSelector) *metav1.LabelSelector) {
	rename := func(term *corev1.PodAffinityTerm) {
		for i := range term.Namespaces {
			term.Namespaces[i] = name(term.Namespaces[i])
		}
		if term.NamespaceSelector != nil {
			term.NamespaceSelector = selector(term.NamespaceSelector)
		}
	}
	affinity := ptr.Deref(spec.Affinity, corev1.Affinity{})
	for _, rules := range []*corev1.PodAffinity{affinity.PodAffinity, (*corev1.PodAffinity)(affinity.PodAntiAffinity)} {
		if rules == nil {
			continue
		}
		for i := range rules.RequiredDuringSchedulingIgnoredDuringExecution {
			rename(&rules.RequiredDuringSchedulingIgnoredDuringExecution[i])
		}
		for i := range rules.PreferredDuringSchedulingIgnoredDuringExecution {
			rename(&rules.PreferredDuringSchedulingIgnoredDuringExecution[i].PodAffinityTerm)
		}
	}
}

// CheckPod refuses a Gateway tenant's new pod for what it would get of the host's.
func (t *Tenant) CheckPod(pod *corev1.Pod, around Surroundings) (err error) {
	eachProjection(&pod.Spec, func(source *corev1.VolumeProjection) {
		if source.PodCertificate != nil {
			err = errors.New("a podCertificate would be signed by the host; use a Virtual tenant")
		}
	})
	if ptr.Deref(pod.Spec.SetHostnameAsFQDN, false) && pod.Spec.Subdomain != "" {
		err = errors.New("setHostnameAsFQDN would give the pod a name of the host's; use a Virtual tenant")
	}
	if t.Network.PendingMessage != "" && pod.Spec.NodeName != "" {
		err = errors.New("a pod with spec.nodeName would start at once. " + t.Network.PendingMessage)
	}
	return cmp.Or(err, t.refuse(pod, around))
}

// CheckPodAnnotations refuses new ones that have the host give a pod a network, an address or a cloud role.
func (t *Tenant) CheckPodAnnotations(annotations, old map[string]string) error {
	for key, value := range annotations {
		domain, _, _ := strings.Cut(key, "/")
		grants := slices.ContainsFunc([]string{"cni.cncf.io", "multus-cni.io", "cni.projectcalico.org", "cilium.io", "ovn.kubernetes.io", "k8s.ovn.org", "amazonaws.com"},
			func(suffix string) bool { return strings.HasSuffix(domain, suffix) })
		if had, ok := old[key]; grants && (!ok || had != value) && !t.allowsAnnotation(key) {
			return fmt.Errorf("the annotation %s is for the host's admin to allow, in spec.network.annotations", key)
		}
	}
	return nil
}
