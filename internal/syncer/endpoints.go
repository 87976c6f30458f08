package syncer

import (
	"context"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
)

// sliceIndex finds the slices that a tenant has written itself, by Service and by address.
const sliceIndex = "sublet.dev/own-slices"

func serviceOf(slice *discoveryv1.EndpointSlice) cache.ObjectName {
	return cache.NewObjectName(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName])
}

// isOwnSlice leaves out the slices of selectors, for which the host makes its own.
func isOwnSlice(slice *discoveryv1.EndpointSlice) bool {
	return slice.Labels[discoveryv1.LabelManagedBy] != "endpointslice-controller.k8s.io" && !controlplane.IsSystemService(serviceOf(slice))
}

func sliceKeys(item any) ([]string, error) {
	slice := item.(*discoveryv1.EndpointSlice)
	if !isOwnSlice(slice) {
		return nil, nil
	}
	keys := []string{serviceOf(slice).String()}
	for _, endpoint := range slice.Endpoints {
		keys = append(keys, endpoint.Addresses...)
	}
	return keys, nil
}

func (t *Tenant) addEndpoints() {
	informer := t.informers.Discovery().V1().EndpointSlices().Informer()
	t.indexes = append(t.indexes, index{informer, sliceIndex, sliceKeys})
	t.slices = addMirror(t, copies[*discoveryv1.EndpointSlice]{
		copyOf: t.sliceCopy,
		update: func(have, want *discoveryv1.EndpointSlice) { have.Endpoints, have.Ports = want.Endpoints, want.Ports },
	}.mirror(t, informer))
	t.watch(informer, func(before, after client.Object) {
		if slice := either(before, after).(*discoveryv1.EndpointSlice); isOwnSlice(slice) || after != nil && isOwnSlice(after.(*discoveryv1.EndpointSlice)) {
			t.queue.add(t.slices, cache.MetaObjectToName(slice))
		}
	})
	t.watch(t.core.Services().Informer(), func(before, after client.Object) {
		t.reviewSlices(cache.MetaObjectToName(either(after, before)).String())
	})
}

// reviewSlices syncs the slices of a Service, or those with an address.
func (t *Tenant) reviewSlices(keys ...string) {
	for _, key := range keys {
		slices, _ := t.informers.Discovery().V1().EndpointSlices().Informer().GetIndexer().ByIndex(sliceIndex, key)
		for _, slice := range slices {
			t.queue.add(t.slices, cache.MetaObjectToName(slice.(client.Object)))
		}
	}
}

func (t *Tenant) sliceCopy(ctx context.Context, slice, _ *discoveryv1.EndpointSlice) (*discoveryv1.EndpointSlice, error) {
	service := lookup[*corev1.Service](t.core.Services().Informer(), serviceOf(slice))
	if !isOwnSlice(slice) || service == nil || t.translator().Service(service) == nil || !t.translator().Syncs(v1alpha1.SyncEndpointSlices) {
		return nil, nil
	}
	host, refused := t.translator().EndpointSlice(slice, func(address netip.Addr) bool {
		owned, _ := t.ownsAddress(ctx, address)
		return owned
	})
	if len(refused) > 0 {
		t.warn(ctx, service, "EndpointsRefused", "No traffic goes to "+strings.Join(refused[:min(len(refused), 10)], ", ")+
			": an endpoint must be a pod of this cluster, or in a range that the host's admin allows.")
	}
	return host, nil
}
