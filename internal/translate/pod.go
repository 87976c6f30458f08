package translate

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// WorkloadAccount is the host ServiceAccount of every tenant pod. It has no rights.
const WorkloadAccount = "sublet-workload"

// Surroundings is what a pod's translation needs to know of the tenant's cluster.
type Surroundings struct {
	// Services are the API's Service and those in the pod's namespace.
	Services []*corev1.Service
	// NamespaceLabels are those of the pod's namespace.
	NamespaceLabels map[string]string
	// Namespaces lists the tenant's namespaces.
	Namespaces func() []*corev1.Namespace
	// Keys lists the keys of a ConfigMap or Secret in the pod's namespace.
	Keys func(Reference) []string
	// Nodes lists the host's nodes.
	Nodes func() []corev1.Node
	// DeviceClasses lists the host's DeviceClasses.
	DeviceClasses func() []resourcev1.DeviceClass
	// HostRuntimeClass and HostPriorityClass say that the pod's is one that the host grants.
	HostRuntimeClass, HostPriorityClass bool
	// OwnEgress says that a NetworkPolicy of the tenant's governs the pod's connections.
	OwnEgress bool
	// OwnIngress says that one governs the connections to the pod.
	OwnIngress bool
}

// podScope is one translation: host starts as a copy of pod's spec.
type podScope struct {
	*Tenant
	Surroundings
	pod, host *corev1.Pod
}

// Pod is the pod that the host runs for a tenant's pod. The error says why the host
// must not start it; a pod that is running already can still be updated from the result.
func (t *Tenant) Pod(pod *corev1.Pod, around Surroundings) (*corev1.Pod, error) {
	scope := &podScope{Tenant: t, Surroundings: around, pod: pod, host: &corev1.Pod{ObjectMeta: t.Meta(pod), Spec: *pod.Spec.DeepCopy()}}
	for _, step := range []func(*podScope){
		labelForSelectors,
		linkServices,
		renameReferences,
		projectTokens,
		projectCredentials,
		rewriteDownwardAPI,
		keepHostname,
		useTenantDNS,
		scopeAffinity,
		keepGrantedClasses,
		revealNodes,
		limitTolerations,
		place,
		stampMutableFields,
		removeZeroExtendedResources,
		addFullName,
		addStartupChecks,
	} {
		step(scope)
	}
	return scope.host, t.refuse(pod, around)
}

// labelForSelectors lets selectors on namespaces become selectors on pods, and
// takes the pod out of the default NetworkPolicy if the tenant has its own.
func labelForSelectors(s *podScope) {
	s.labelForPolicies(s.host.Labels, s.Surroundings)
	maps.Copy(s.host.Labels, hostLabels(namespaceLabelPrefix, s.NamespaceLabels))
}

func eachContainer(spec *corev1.PodSpec, visit func(*corev1.Container)) {
	podutil.VisitContainers(spec, podutil.AllContainers, func(container *corev1.Container, _ podutil.ContainerType) bool {
		visit(container)
		return true
	})
}

func eachProjection(spec *corev1.PodSpec, visit func(*corev1.VolumeProjection)) {
	for _, volume := range spec.Volumes {
		if volume.Projected != nil {
			for i := range volume.Projected.Sources {
				visit(&volume.Projected.Sources[i])
			}
		}
	}
}
