package translate

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// These functions apply a tenant's current grants to host objects in place, for tenants that have no running syncer:
// Gateway tenants, whose only objects these are, and sleeping ones. Every change is reversible.

// withdrawnName is an ingress class that no controller has, and the suffix that makes any class or Gateway name such a one.
const withdrawnName = "withdrawn.sublet.dev"

// WithdrawName returns a class or Gateway name that matches nothing on the host, and that RestoreName reverses.
func WithdrawName(name string) string { return strings.TrimPrefix(name+"."+withdrawnName, ".") }

// RestoreName reverses WithdrawName. It returns any other name unchanged.
func RestoreName(name string) string {
	if name == withdrawnName {
		return ""
	}
	return strings.TrimSuffix(name, "."+withdrawnName)
}

// IsWithdrawnName reports whether name is a result of WithdrawName.
func IsWithdrawnName(name string) bool { return RestoreName(name) != name }

// IsWithdrawnIngress reports whether each class that ingress names is withdrawn.
func IsWithdrawnIngress(ingress *networkingv1.Ingress) bool {
	annotation := ingress.Annotations[legacyClassKey]
	return IsWithdrawnName(IngressClass(ingress)) && (annotation == "" || IsWithdrawnName(annotation))
}

// WithdrawIngress renames the class of ingress, so that no controller serves it.
func WithdrawIngress(ingress *networkingv1.Ingress) {
	annotation := ingress.Annotations[legacyClassKey]
	if annotation != "" {
		ingress.Annotations[legacyClassKey] = WithdrawName(annotation)
	}
	if annotation == "" || ingress.Spec.IngressClassName != nil {
		ingress.Spec.IngressClassName = new(WithdrawName(ptr.Deref(ingress.Spec.IngressClassName, "")))
	}
}

// RestoreIngress reverses WithdrawIngress.
func RestoreIngress(ingress *networkingv1.Ingress) {
	if annotation := ingress.Annotations[legacyClassKey]; annotation != "" {
		ingress.Annotations[legacyClassKey] = RestoreName(annotation)
	}
	class := RestoreName(ptr.Deref(ingress.Spec.IngressClassName, ""))
	if ingress.Spec.IngressClassName = nil; class != "" {
		ingress.Spec.IngressClassName = &class
	}
}

// RecordGrantedAnnotations lists the annotations that pass only by spec.network.annotations, or that did so on old.
// That tells them from those of the host's controllers once the grant is revoked.
func (t *Tenant) RecordGrantedAnnotations(object, old *metav1.ObjectMeta) {
	recorded := strings.Split(old.Annotations[copiedKey], ",")
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(object.Annotations)), func(key string) bool {
		return IsSublets(key) || !t.allowsAnnotation(key) && !slices.Contains(recorded, key)
	})
	if delete(object.Annotations, copiedKey); len(keys) > 0 {
		object.Annotations[copiedKey] = strings.Join(keys, ",")
	}
}

// ApplyAnnotationGrants moves the annotations of a host Service or Ingress that have lost their grant to OwnKey,
// and moves back those that now pass.
func (t *Tenant) ApplyAnnotationGrants(object *metav1.ObjectMeta) {
	recorded := strings.Split(object.Annotations[copiedKey], ",")
	for storedKey, value := range maps.Clone(object.Annotations) {
		key, isMoved := FromOwnKey(storedKey)
		switch {
		case isMoved && t.passesValue(key, value):
			delete(object.Annotations, storedKey)
			if _, exists := object.Annotations[key]; !exists {
				object.Annotations[key] = value
			}
			recorded = append(recorded, key)
		case !isMoved && slices.Contains(recorded, storedKey) && !t.passesValue(storedKey, value):
			delete(object.Annotations, storedKey)
			object.Annotations[OwnKey(storedKey)] = value
		}
	}
	t.RecordGrantedAnnotations(object, &metav1.ObjectMeta{Annotations: map[string]string{copiedKey: strings.Join(recorded, ",")}})
}

// SelectTenantAnnotations leaves out of a host object's annotations those that only the host's controllers can have set.
// Call ApplyAnnotationGrants first.
func (t *Tenant) SelectTenantAnnotations(annotations map[string]string) map[string]string {
	selected := maps.Clone(annotations)
	maps.DeleteFunc(selected, func(key, _ string) bool {
		_, isMoved := FromOwnKey(key)
		return !isMoved && !t.allowsAnnotation(key)
	})
	return selected
}

// CheckHostIngress rejects a Gateway tenant's Ingress for its spec, or for a restriction on it or its backends that the host does not apply.
func (t *Tenant) CheckHostIngress(ingress *networkingv1.Ingress, classes IngressClasses, backends []corev1.Service) error {
	if err := t.CheckIngressSpec(ingress); err != nil || !classes.MayServe(ingress) {
		return err
	}
	for _, backend := range backends {
		pending := backend.ObjectMeta.DeepCopy()
		t.ApplyAnnotationGrants(pending)
		// A restriction must be in effect both before and after the Service's own update.
		backend.Annotations = t.SelectTenantAnnotations(labels.Merge(backend.Annotations, pending.Annotations))
		if err := t.CheckBackend(&backend); err != nil {
			return err
		}
	}
	return t.CheckIngressRestrictions(t.SelectTenantAnnotations(ingress.Annotations))
}

// passesValue reports whether a host Service or Ingress may have an annotation under its real key.
func (t *Tenant) passesValue(key, value string) bool {
	if t.IsGateway() {
		return !IsSublets(key) && t.CheckAnnotations(map[string]string{key: value}, nil) == nil
	}
	isGrantedIssuer := key == issuerKey && len(t.Spec.Network.Hosts) > 0 && t.importsObject(issuerResource, value)
	return t.allowsAnnotation(key) || key == legacyClassKey || isGrantedIssuer || safeOnIngress(key, value) || t.isSafeOnService(key, value)
}

// GrantsRouteAnnotations reports whether the admin still allows each annotation that a host Gateway or route got from the tenant.
func (t *Tenant) GrantsRouteAnnotations(host metav1.Object) bool {
	return !slices.ContainsFunc(strings.Split(host.GetAnnotations()[copiedKey], ","), func(key string) bool { return key != "" && !t.allowsAnnotation(key) })
}

// balancerFields are the fields of a Service that only the type LoadBalancer may have. Its JSON is a stored format.
type balancerFields struct {
	Class                  *string                             `json:"class,omitempty"`
	SourceRanges           []string                            `json:"sourceRanges,omitempty"`
	SourceRangesAnnotation string                              `json:"sourceRangesAnnotation,omitempty"`
	AllocateNodePorts      *bool                               `json:"allocateNodePorts,omitempty"`
	ExternalTrafficPolicy  corev1.ServiceExternalTrafficPolicy `json:"externalTrafficPolicy,omitempty"`
}

// ApplyLoadBalancerGrants takes the load balancer from a host Service that may no longer have it, and returns the cause.
// It gives the load balancer back to one that may have it again. Call ApplyAnnotationGrants first.
func (t *Tenant) ApplyLoadBalancerGrants(service *corev1.Service) (cause error) {
	restored := service.DeepCopy()
	if restoreLoadBalancer(restored); restored.Spec.Type != corev1.ServiceTypeLoadBalancer {
		return nil
	}
	switch cause = t.CheckHostLoadBalancer(restored); {
	case cause == nil:
		*service = *restored
	case service.Spec.Type == corev1.ServiceTypeLoadBalancer:
		WithdrawLoadBalancer(service)
	}
	return cause
}

// CheckHostLoadBalancer rejects a host Service of type LoadBalancer that has no grant, or lacks a restriction.
// It goes by the class that service has, which cannot change, and not by the class that a new Service would get.
func (t *Tenant) CheckHostLoadBalancer(service *corev1.Service) error {
	isShared := ptr.Deref(service.Spec.LoadBalancerClass, "") == v1alpha1.SharedClass
	switch {
	case isShared && t.Spec.Network.SharedLoadBalancers == nil:
		return errors.New("the host's admin has not set spec.network.sharedLoadBalancers on the Tenant")
	case !isShared && !t.Spec.Network.LoadBalancers:
		return errors.New("the host's admin has not set spec.network.loadBalancers on the Tenant")
	}
	return t.checkBalancerAnnotations(t.SelectTenantAnnotations(service.Annotations), isShared)
}

// WithdrawLoadBalancer changes the type of service, and records the fields that this clears in an annotation.
func WithdrawLoadBalancer(service *corev1.Service) {
	spec := &service.Spec
	encoded, _ := json.Marshal(balancerFields{ // Strings and a bool always encode.
		Class: spec.LoadBalancerClass, SourceRanges: spec.LoadBalancerSourceRanges, SourceRangesAnnotation: service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey],
		AllocateNodePorts: spec.AllocateLoadBalancerNodePorts, ExternalTrafficPolicy: spec.ExternalTrafficPolicy,
	})
	metav1.SetMetaDataAnnotation(&service.ObjectMeta, v1alpha1.WithdrawnAnnotation, string(encoded))
	delete(service.Annotations, corev1.AnnotationLoadBalancerSourceRangesKey)
	spec.Type, spec.LoadBalancerClass, spec.LoadBalancerSourceRanges, spec.AllocateLoadBalancerNodePorts, spec.HealthCheckNodePort = corev1.ServiceTypeNodePort, nil, nil, nil, 0
	if !slices.ContainsFunc(spec.Ports, func(port corev1.ServicePort) bool { return port.NodePort != 0 }) { // It must not gain node ports.
		spec.Type, spec.ExternalTrafficPolicy = corev1.ServiceTypeClusterIP, ""
	}
}

func restoreLoadBalancer(service *corev1.Service) {
	var fields balancerFields
	if json.Unmarshal([]byte(service.Annotations[v1alpha1.WithdrawnAnnotation]), &fields) != nil {
		return // It has not been withdrawn.
	}
	delete(service.Annotations, v1alpha1.WithdrawnAnnotation)
	if fields.SourceRangesAnnotation != "" {
		service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey] = fields.SourceRangesAnnotation
	}
	spec := &service.Spec
	spec.Type, spec.LoadBalancerClass, spec.LoadBalancerSourceRanges = corev1.ServiceTypeLoadBalancer, fields.Class, fields.SourceRanges
	spec.AllocateLoadBalancerNodePorts, spec.ExternalTrafficPolicy = fields.AllocateNodePorts, fields.ExternalTrafficPolicy
}

// KeepWithdrawnBalancer carries the record of a withdrawn load balancer through a Gateway tenant's update, unless that changes the type.
func KeepWithdrawnBalancer(service, old *corev1.Service) {
	delete(service.Annotations, v1alpha1.WithdrawnAnnotation)
	if record, exists := old.Annotations[v1alpha1.WithdrawnAnnotation]; exists && service.Spec.Type == old.Spec.Type {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, v1alpha1.WithdrawnAnnotation, record)
		// A shared balancer's pool and port limit are also hidden from the tenant.
		for _, key := range []string{v1alpha1.PoolKey, v1alpha1.MaxPortsAnnotation, v1alpha1.MaxPortsScopeAnnotation} {
			if value, exists := old.Annotations[key]; exists {
				service.Annotations[key] = value
			}
		}
	}
}
