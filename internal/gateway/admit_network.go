package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// mutateNetwork defaults an Ingress's class, and warns of annotations that the host ignores. It also keeps the
// records that a revocation needs, which the tenant cannot see and so drops with each replace.
func (r *review) mutateNetwork(ctx context.Context) error {
	switch object := r.object.(type) {
	case *corev1.Service:
		old := before[corev1.Service](r)
		r.RecordGrantedAnnotations(&object.ObjectMeta, &old.ObjectMeta)
		translate.KeepWithdrawnBalancer(object, old)
		if object.Spec.Type == corev1.ServiceTypeLoadBalancer {
			r.warnOfMovedAnnotations(ctx)
		}
	case *networkingv1.Ingress:
		classes, err := r.tenant.listIngressClasses(ctx)
		if err != nil {
			return err
		}
		old := before[networkingv1.Ingress](r)
		if r.old == nil || !translate.HasSameClass(object, old) {
			r.SetDefaultIngressClass(object, classes)
		}
		r.RecordGrantedAnnotations(&object.ObjectMeta, &old.ObjectMeta)
		r.MarkGrantedClass(object, old, classes)
		if classes.MayServe(object) {
			r.warnOfMovedAnnotations(ctx)
		}
	}
	return nil
}

func (r *review) checkAnnotations(annotations, old map[string]string) error {
	if err := r.CheckAnnotations(annotations, old); err != nil {
		return fmt.Errorf("%w; an annotation in spec.network.annotations of the Tenant may have any value", err)
	}
	return nil
}

func (r *review) warnOfMovedAnnotations(ctx context.Context) {
	if keys := translate.ListMovedAnnotations(r.object.GetAnnotations()); len(keys) > 0 && r.SubResource == "" {
		warning.AddWarning(ctx, "", translate.DescribeDroppedAnnotations(keys))
	}
}

func (r *review) checkService(service *corev1.Service) error {
	old, spec := before[corev1.Service](r), &service.Spec
	class := ptr.Deref(spec.LoadBalancerClass, "")
	switch {
	case controlplane.IsSystemService(cache.NewObjectName(r.View.Namespace(r.Namespace), service.Name)):
		return errors.New("the API server manages this Service")
	case len(spec.ExternalIPs) > 0:
		return errors.New("spec.externalIPs would capture other tenants' traffic; use a NodePort Service")
	case spec.LoadBalancerIP != "" && spec.LoadBalancerIP != old.Spec.LoadBalancerIP:
		return errors.New("spec.loadBalancerIP would pick among the host's addresses")
	case spec.ExternalName != "" && spec.ExternalName != translate.HostExternalName(spec.ExternalName):
		return errors.New("the host's ingress controller would follow spec.externalName")
	case r.SubResource == "status" && len(service.Status.LoadBalancer.Ingress) > 0 && !equality.Semantic.DeepEqual(service.Status.LoadBalancer, old.Status.LoadBalancer):
		return errors.New("an address in status.loadBalancer would capture other tenants' traffic; a tenant with mode: Virtual has a record of its own")
	case spec.Type != corev1.ServiceTypeLoadBalancer:
		return r.checkAnnotations(service.Annotations, old.Annotations)
	case old.Spec.Type == corev1.ServiceTypeLoadBalancer && maps.Equal(service.Annotations, old.Annotations):
		return nil // applyGrants withdraws a stored load balancer that has lost its grant.
	case old.Spec.Type == corev1.ServiceTypeLoadBalancer || r.GetsLoadBalancer(service):
		return errors.Join(r.checkAnnotations(service.Annotations, old.Annotations), r.CheckHostLoadBalancer(service))
	case class == "":
		return errors.New("a load balancer costs money, and the host's admin has not set spec.network.loadBalancers on the Tenant; use a NodePort Service")
	default:
		return fmt.Errorf("the host's admin has not given this cluster load balancers of the class %s", class)
	}
}

// checkSlice asks the host, since the tenant may know of a pod that the cache does not.
func (r *review) checkSlice(ctx context.Context, slice *discoveryv1.EndpointSlice) error {
	if r.byTenant() && controlplane.IsSystemService(cache.NewObjectName(r.View.Namespace(r.Namespace), slice.Name)) {
		return errors.New("the API server manages this EndpointSlice")
	}
	isStranger, err := r.tenant.strangers(ctx, r.tenant.Live, r.Namespace)
	for _, endpoint := range slice.Endpoints {
		if isStranger(endpoint) {
			return cmp.Or(err, fmt.Errorf("the endpoint %s must be a pod in this namespace, or in a range that the host's admin allows in spec.isolation.allowedRanges", strings.Join(endpoint.Addresses, ", ")))
		}
	}
	return nil
}

func (r *review) checkIngress(ctx context.Context, ingress *networkingv1.Ingress) error {
	old := before[networkingv1.Ingress](r)
	if err := r.checkAnnotations(ingress.Annotations, old.Annotations); err != nil {
		return err
	}
	hasSameClass := r.old != nil && translate.HasSameClass(ingress, old)
	if hasSameClass && equality.Semantic.DeepEqual(ingress.Spec, old.Spec) && (translate.IsWithdrawnIngress(ingress) || maps.Equal(ingress.Annotations, old.Annotations)) {
		return nil // applyGrants withdraws a stored Ingress that has lost a grant.
	}
	classes, err := r.tenant.listIngressClasses(ctx)
	if err != nil {
		return err
	}
	backends, err := r.tenant.listBackends(ctx, r.Namespace, ingress)
	if err != nil {
		return err
	}
	if !hasSameClass {
		if err := r.CheckIngressClass(ingress, classes); err != nil {
			return err
		}
	}
	if err := r.CheckHostIngress(ingress, classes, backends); err != nil {
		return err
	}
	return r.tenant.ClaimHostNames(r.Tenant.Name, translate.IngressHosts(ingress), ptr.Deref(r.DryRun, false))
}

func (r *review) checkPolicy(policy *networkingv1.NetworkPolicy) error {
	switch {
	case policy.Name == probeName && !r.byTenant() && metav1.HasLabel(policy.ObjectMeta, v1alpha1.TenantLabel):
		return errors.New(probeHeard)
	case translate.IsDefaultPolicy(policy.Name):
		return errors.New("that name is taken by a policy of Sublet's")
	case equality.Semantic.DeepEqual(policy.Spec, before[networkingv1.NetworkPolicy](r).Spec):
		return nil
	}
	return r.CheckEgress(policy)
}
