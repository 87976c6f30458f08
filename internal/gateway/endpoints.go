package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Some ingress and load balancer controllers read v1 Endpoints instead of EndpointSlices, so the same rules apply to them.

// removeForeignAddresses removes from endpoints the addresses outside the pods of namespace and the allowed ranges, and returns them.
func (t *Tenant) removeForeignAddresses(ctx context.Context, namespace string, endpoints *corev1.Endpoints) (removed []string, _ error) {
	if len(endpoints.Subsets) == 0 {
		return nil, nil
	}
	isStranger, err := t.strangers(ctx, t.Live, namespace)
	if err != nil {
		return nil, err
	}
	isForeign := func(address corev1.EndpointAddress) bool {
		if !isStranger(discoveryv1.Endpoint{Addresses: []string{address.IP}}) {
			return false
		}
		removed = append(removed, address.IP)
		return true
	}
	for i := range endpoints.Subsets {
		subset := &endpoints.Subsets[i]
		subset.Addresses, subset.NotReadyAddresses = slices.DeleteFunc(subset.Addresses, isForeign), slices.DeleteFunc(subset.NotReadyAddresses, isForeign)
	}
	endpoints.Subsets = slices.DeleteFunc(endpoints.Subsets, func(subset corev1.EndpointSubset) bool {
		return len(subset.Addresses)+len(subset.NotReadyAddresses) == 0
	})
	return removed, nil
}

func (r *review) checkEndpoints(ctx context.Context, endpoints *corev1.Endpoints) error {
	if equality.Semantic.DeepEqual(endpoints.Subsets, before[corev1.Endpoints](r).Subsets) {
		return nil
	}
	foreign, err := r.tenant.removeForeignAddresses(ctx, r.Namespace, endpoints.DeepCopy())
	if err != nil || len(foreign) == 0 {
		return err
	}
	return fmt.Errorf("the endpoint %s must be a pod in this namespace, or in a range that the host's admin allows in spec.isolation.allowedRanges", foreign[0])
}

// pruneManualEndpoints is pruneEndpoints for the v1 Endpoints of Services with no selector. The host's controller maintains the others.
func (t *Tenant) pruneManualEndpoints(ctx context.Context, namespace string) (err error) {
	services := &corev1.ServiceList{}
	if err := t.Client.List(ctx, services, client.InNamespace(namespace), client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	for _, service := range services.Items {
		if len(service.Spec.Selector) == 0 && service.Spec.Type != corev1.ServiceTypeExternalName && !isSublets(&service) {
			err = errors.Join(err, client.IgnoreNotFound(t.pruneEndpointsOf(ctx, &service)))
		}
	}
	return err
}

func (t *Tenant) pruneEndpointsOf(ctx context.Context, service *corev1.Service) error {
	endpoints := &corev1.Endpoints{}
	if err := t.Live.Get(ctx, client.ObjectKeyFromObject(service), endpoints); err != nil {
		return err
	}
	if removed, err := t.removeForeignAddresses(ctx, service.Namespace, endpoints); err != nil || len(removed) == 0 {
		return err
	}
	return t.Live.Update(ctx, endpoints)
}
