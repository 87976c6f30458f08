package translate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	serviceapi "k8s.io/kubernetes/pkg/api/v1/service"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// healthPort only holds a number for a LoadBalancer Service's healthCheckNodePort.
const healthPort = "sublet-health-check-node-port"

// Service is the host copy of a Service, or nil for one that exists only in DNS.
// A LoadBalancer costs money, so unless the admin allows one, and it can have the Service's restrictions, its copy has only the node ports.
func (t *Tenant) Service(service *corev1.Service) *corev1.Service {
	spec := service.Spec.DeepCopy()
	if spec.Type == corev1.ServiceTypeExternalName || spec.ClusterIP == corev1.ClusterIPNone {
		return nil
	}
	host := &corev1.Service{ObjectMeta: t.Meta(service), Spec: corev1.ServiceSpec{
		Type:                     spec.Type,
		Ports:                    spec.Ports,
		ClusterIP:                spec.ClusterIP,
		ClusterIPs:               spec.ClusterIPs,
		IPFamilies:               spec.IPFamilies,
		IPFamilyPolicy:           new(corev1.IPFamilyPolicySingleStack),
		SessionAffinity:          spec.SessionAffinity,
		SessionAffinityConfig:    spec.SessionAffinityConfig,
		PublishNotReadyAddresses: spec.PublishNotReadyAddresses,
		ExternalTrafficPolicy:    spec.ExternalTrafficPolicy,
		InternalTrafficPolicy:    spec.InternalTrafficPolicy,
		TrafficDistribution:      spec.TrafficDistribution,
	}}
	if len(spec.Selector) > 0 {
		host.Spec.Selector = hostLabels(labelPrefix, spec.Selector)
		host.Spec.Selector[NamespaceKey] = service.Namespace
	}
	if spec.Type == corev1.ServiceTypeClusterIP {
		host.Spec.ExternalTrafficPolicy = "" // It is left over from externalIPs.
	}
	hasBalancer := t.GetsLoadBalancer(service) && t.CheckLoadBalancer(service) == nil
	annotations := maps.Clone(service.Annotations)
	if !hasBalancer {
		delete(annotations, corev1.AnnotationLoadBalancerSourceRangesKey) // The host rejects it on any other type.
	}
	t.copyAnnotations(&host.ObjectMeta, annotations, t.isSafeOnService)
	if spec.Type != corev1.ServiceTypeLoadBalancer {
		return host
	}
	if hasBalancer {
		host.Spec.HealthCheckNodePort, host.Spec.AllocateLoadBalancerNodePorts = spec.HealthCheckNodePort, spec.AllocateLoadBalancerNodePorts
		host.Spec.LoadBalancerSourceRanges = spec.LoadBalancerSourceRanges
		if t.SharesLoadBalancer(service) {
			host.Spec.LoadBalancerClass, host.Annotations[v1alpha1.PoolKey] = new(v1alpha1.SharedClass), t.Spec.Network.SharedLoadBalancers.Pool
			t.LimitPorts(&host.ObjectMeta)
		}
		return host
	}
	host.Spec.Type = corev1.ServiceTypeNodePort
	if serviceapi.NeedsHealthCheck(service) {
		host.Spec.Ports = append(host.Spec.Ports, placeholderPort(spec))
	}
	if !slices.ContainsFunc(host.Spec.Ports, func(port corev1.ServicePort) bool { return port.NodePort != 0 }) &&
		!ptr.Deref(spec.AllocateLoadBalancerNodePorts, true) && !serviceapi.NeedsHealthCheck(service) {
		host.Spec.Type, host.Spec.ExternalTrafficPolicy = corev1.ServiceTypeClusterIP, ""
	}
	for i := range host.Spec.Ports {
		if port := &host.Spec.Ports[i]; port.Name == "" && len(host.Spec.Ports) > 1 {
			port.Name = "unnamed"
		}
	}
	return host
}

func (t *Tenant) isSafeOnService(key, value string) bool {
	if key == "cloud.google.com/neg" { // GKE's Ingress controller needs it to reach a ClusterIP Service. Other values create standalone groups.
		return strings.Join(strings.Fields(value), "") == `{"ingress":true}` && slices.ContainsFunc(t.Spec.Classes.Ingress, IsImplicitIngressClass)
	}
	return key == corev1.AnnotationTopologyMode || key == corev1.AnnotationLoadBalancerSourceRangesKey
}

// ListDroppedAnnotations returns the keys of the annotations that a Service's host object lacks.
func (t *Tenant) ListDroppedAnnotations(service *corev1.Service) []string {
	return t.copyAnnotations(&metav1.ObjectMeta{Annotations: map[string]string{}}, service.Annotations, t.isSafeOnService)
}

// GetsLoadBalancer reports whether the host provides one. A Service that names any other class than the shared one is for a controller in the tenant.
func (t *Tenant) GetsLoadBalancer(service *corev1.Service) bool {
	return t.SharesLoadBalancer(service) || t.Spec.Network.LoadBalancers && service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil
}

func placeholderPort(spec *corev1.ServiceSpec) corev1.ServicePort {
	number := int32(65535)
	for slices.ContainsFunc(spec.Ports, func(port corev1.ServicePort) bool { return port.Port == number }) {
		number--
	}
	return corev1.ServicePort{
		Name: healthPort, Protocol: corev1.ProtocolTCP, Port: number, NodePort: spec.HealthCheckNodePort,
		TargetPort: intstr.FromString("sublet-nowhere"),
	}
}

// TakeAllocation gives a Service the address and node ports of its host copy.
func TakeAllocation(service, host *corev1.Service) {
	spec := &service.Spec
	spec.ClusterIP, spec.ClusterIPs = host.Spec.ClusterIP, host.Spec.ClusterIPs
	spec.HealthCheckNodePort = host.Spec.HealthCheckNodePort
	for _, allocated := range host.Spec.Ports {
		i := slices.IndexFunc(spec.Ports, func(port corev1.ServicePort) bool {
			return port.Port == allocated.Port && port.Protocol == allocated.Protocol
		})
		switch {
		case i < 0 && allocated.Name == healthPort:
			spec.HealthCheckNodePort = allocated.NodePort
		case i >= 0 && ptr.Deref(spec.AllocateLoadBalancerNodePorts, true):
			spec.Ports[i].NodePort = allocated.NodePort
		}
	}
}

// WithoutHealthPort returns have with its health check's node port given up, if
// want holds that number in the other way. Otherwise it returns nil.
func WithoutHealthPort(have, want *corev1.Service) *corev1.Service {
	isPlaceholder := func(port corev1.ServicePort) bool { return port.Name == healthPort }
	if (have.Spec.HealthCheckNodePort == 0 || !slices.ContainsFunc(want.Spec.Ports, isPlaceholder)) &&
		(want.Spec.HealthCheckNodePort == 0 || !slices.ContainsFunc(have.Spec.Ports, isPlaceholder)) {
		return nil
	}
	step := have.DeepCopy()
	step.Spec.Type, step.Spec.HealthCheckNodePort, step.Spec.Ports = corev1.ServiceTypeNodePort, 0, slices.DeleteFunc(step.Spec.Ports, isPlaceholder)
	step.Spec.LoadBalancerSourceRanges = nil
	delete(step.Annotations, corev1.AnnotationLoadBalancerSourceRangesKey)
	return step
}
