package translate

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// SharesLoadBalancer reports whether a Service gets its address from the tenant's pool.
func (t *Tenant) SharesLoadBalancer(service *corev1.Service) bool {
	shared, class := t.Spec.Network.SharedLoadBalancers, service.Spec.LoadBalancerClass
	return shared != nil && service.Spec.Type == corev1.ServiceTypeLoadBalancer && (class == nil && shared.AllServices || ptr.Deref(class, "") == v1alpha1.SharedClass)
}

// LimitPorts has a claim on the host count toward the tenant's limit.
func (t *Tenant) LimitPorts(host *metav1.ObjectMeta) {
	metav1.SetMetaDataAnnotation(host, v1alpha1.MaxPortsAnnotation, fmt.Sprint(t.Spec.Network.SharedLoadBalancers.MaxPorts))
	if t.IsGateway() {
		host.Annotations[v1alpha1.MaxPortsScopeAnnotation] = t.View.NamespacePrefix()
	}
}

// SharedLoadBalancer is the host copy of a claim, in the pool that the admin has chosen.
func (t *Tenant) SharedLoadBalancer(claim *v1alpha1.SharedLoadBalancer) *v1alpha1.SharedLoadBalancer {
	host := &v1alpha1.SharedLoadBalancer{ObjectMeta: t.Meta(claim), Spec: *claim.Spec.DeepCopy()}
	t.LimitPorts(&host.ObjectMeta)
	spec := &host.Spec
	spec.Pool, spec.Selector = t.Spec.Network.SharedLoadBalancers.Pool, hostLabels(labelPrefix, spec.Selector)
	spec.Selector[NamespaceKey] = claim.Namespace
	spec.Affinity, spec.AntiAffinity = podsIn(spec.Affinity, claim.Namespace), podsIn(spec.AntiAffinity, claim.Namespace)
	return host
}

// SharedLoadBalancerStatus is a claim's status, given its host copy.
func SharedLoadBalancerStatus(claim, host *v1alpha1.SharedLoadBalancer) v1alpha1.SharedLoadBalancerStatus {
	status := *host.Status.DeepCopy()
	renumber(status.Conditions, claim, host)
	return status
}
