package controlplane

import (
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/cache"

	"github.com/sublet-dev/sublet/internal/controlplane/caches"
	"github.com/sublet-dev/sublet/internal/store"
)

const (
	serviceKind       caches.Kind = "builtin/services"
	endpointsKind     caches.Kind = "builtin/endpoints"
	endpointSliceKind caches.Kind = "builtin/endpointslices.discovery.k8s.io"
)

// IsSystemService reports whether a Service is the cluster's API or DNS. Their
// addresses are given to the control plane, so they have no host copy.
func IsSystemService(name cache.ObjectName) bool {
	return name == cache.NewObjectName(metav1.NamespaceDefault, "kubernetes") || name == cache.NewObjectName(metav1.NamespaceSystem, "kube-dns")
}

func (c *Cluster) addressSeeds() []seed {
	api := c.serviceSeeds(
		metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: "kubernetes", Labels: map[string]string{"component": "apiserver", "provider": "kubernetes"}},
		c.config.APIAddress,
		corev1.EndpointPort{Name: "https", Port: 443, Protocol: corev1.ProtocolTCP},
	)
	return append(api, c.serviceSeeds(
		metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-dns", Labels: map[string]string{"k8s-app": "kube-dns"}},
		c.config.DNSAddress,
		corev1.EndpointPort{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP},
		corev1.EndpointPort{Name: "dns-tcp", Port: 53, Protocol: corev1.ProtocolTCP},
	)...)
}

func (c *Cluster) serviceSeeds(meta metav1.ObjectMeta, address netip.Addr, ports ...corev1.EndpointPort) []seed {
	ip := address.String()
	service := &corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{
		ClusterIP: ip, ClusterIPs: []string{ip},
		IPFamilies: []corev1.IPFamily{c.shared.ipFamily}, IPFamilyPolicy: new(corev1.IPFamilyPolicySingleStack),
	}}
	meta.Labels = map[string]string{discoveryv1.LabelSkipMirror: "true"}
	endpoints := &corev1.Endpoints{ObjectMeta: meta, Subsets: []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: ip}}, Ports: ports}}}
	meta.Labels = map[string]string{discoveryv1.LabelServiceName: meta.Name}
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  meta,
		AddressType: discoveryv1.AddressType(c.shared.ipFamily),
		Endpoints:   []discoveryv1.Endpoint{{Addresses: []string{ip}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
	}
	for _, port := range ports {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Name: port.Name, Protocol: port.Protocol, Port: port.Port, TargetPort: intstr.FromInt32(port.Port)})
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.Port})
	}
	return []seed{service, endpoints, slice}
}

// moveAddresses follows the host Services if they have come back at other addresses.
func (c *Cluster) moveAddresses() error {
	for _, template := range c.addressSeeds() {
		var err error
		switch want := template.(type) {
		case *corev1.Service:
			err = amendSeed(c, want, func(stored *corev1.Service) bool {
				stored.Spec.ClusterIP = want.Spec.ClusterIP
				return replace(&stored.Spec.ClusterIPs, want.Spec.ClusterIPs)
			})
		case *corev1.Endpoints:
			err = amendSeed(c, want, func(stored *corev1.Endpoints) bool { return replace(&stored.Subsets, want.Subsets) })
		case *discoveryv1.EndpointSlice:
			err = amendSeed(c, want, func(stored *discoveryv1.EndpointSlice) bool { return replace(&stored.Endpoints, want.Endpoints) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func replace[T any](have *T, want T) (changed bool) {
	changed = !equality.Semantic.DeepEqual(*have, want)
	*have = want
	return changed
}

// keepAddresses brings the system Services back when the tenant deletes them.
func (c *Cluster) keepAddresses() {
	restore := func() {
		if c.writes.Add(1) != nil {
			return
		}
		defer c.writes.Done()
		if _, err := c.writeSeeds(c.ctx, c.addressSeeds(), nil); err != nil && !store.IsFull(err) {
			c.stop(fmt.Errorf("restoring the Services of the API and DNS: %w", err))
		}
	}
	core := c.informers.Core().V1()
	for _, informer := range []cache.SharedIndexInformer{core.Services().Informer(), core.Endpoints().Informer(), c.informers.Discovery().V1().EndpointSlices().Informer()} {
		_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{DeleteFunc: func(object any) {
			if name, err := cache.ObjectToName(object); err == nil && IsSystemService(name) {
				restore()
			}
		}})
		if err != nil {
			c.stop(err)
		}
	}
	// The first use may have been the delete.
	restore()
}
