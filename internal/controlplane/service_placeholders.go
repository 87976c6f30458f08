package controlplane

import (
	"errors"
	"math"
	"net"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/registry/core/service/ipallocator"
	"k8s.io/kubernetes/pkg/registry/core/service/portallocator"
)

// placeholderIPs hands out the unspecified address. The Service storage calls
// none of the interface's other methods.
type placeholderIPs struct{ ipallocator.Interface }

func (placeholderIPs) AllocateNext() (net.IP, error) { return net.IPv4zero, nil }
func (placeholderIPs) Release(net.IP) error          { return nil }

func (placeholderIPs) Allocate(ip net.IP) error {
	if ip.IsUnspecified() {
		return errors.New("the provided IP is not in the valid range")
	}
	return nil
}

// placeholderPorts hands out negative numbers, each new, since upstream refuses duplicates.
type placeholderPorts struct {
	portallocator.Interface
	issued atomic.Uint32
}

func (p *placeholderPorts) AllocateNext() (int, error) {
	return -1 - int(p.issued.Add(1)%math.MaxInt32), nil
}

func (*placeholderPorts) Release(int) error { return nil }

func (*placeholderPorts) Allocate(port int) error {
	if port < 0 {
		return errors.New("the provided port is not in the valid range")
	}
	return nil
}

func clearPlaceholders(service *corev1.Service) {
	spec := &service.Spec
	if net.ParseIP(spec.ClusterIP).IsUnspecified() {
		spec.ClusterIP, spec.ClusterIPs = "", nil
	}
	spec.HealthCheckNodePort = max(spec.HealthCheckNodePort, 0)
	for i := range spec.Ports {
		spec.Ports[i].NodePort = max(spec.Ports[i].NodePort, 0)
	}
}
