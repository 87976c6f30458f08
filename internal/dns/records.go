package dns

import (
	"cmp"
	"errors"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

const (
	byAddress = "sublet.dev/address"
	byService = "sublet.dev/service"
)

func (z *Zone) addIndexes() error {
	return errors.Join(
		z.services.AddIndexers(cache.Indexers{
			byAddress: func(item any) ([]string, error) { return item.(*corev1.Service).Spec.ClusterIPs, nil },
		}),
		z.slices.AddIndexers(cache.Indexers{
			byService: func(item any) ([]string, error) { return []string{serviceKey(item.(*discoveryv1.EndpointSlice))}, nil },
			byAddress: func(item any) (addresses []string, _ error) {
				for _, endpoint := range item.(*discoveryv1.EndpointSlice).Endpoints {
					addresses = append(addresses, endpoint.Addresses...)
				}
				return addresses, nil
			},
		}),
	)
}

func serviceKey(slice *discoveryv1.EndpointSlice) string {
	return slice.Namespace + "/" + slice.Labels[discoveryv1.LabelServiceName]
}

// target is an address behind a Service: its cluster IP, or one ready endpoint.
type target struct {
	// hostname is empty for a cluster IP.
	hostname string
	name     string
	address  netip.Addr
	ports    []corev1.ServicePort
}

func (z *Zone) serviceName(namespace, name string) string {
	return name + "." + namespace + ".svc." + z.domain
}

func (z *Zone) clusterIPs(service *corev1.Service) (targets []target) {
	for _, ip := range service.Spec.ClusterIPs {
		if address, err := netip.ParseAddr(ip); err == nil {
			targets = append(targets, target{name: z.serviceName(service.Namespace, service.Name), address: address, ports: service.Spec.Ports})
		}
	}
	return targets
}

func (z *Zone) endpoints(index, key string) (targets []target) {
	items, _ := z.slices.ByIndex(index, key)
	for _, item := range items {
		slice := item.(*discoveryv1.EndpointSlice)
		var ports []corev1.ServicePort
		for _, port := range slice.Ports {
			ports = append(ports, corev1.ServicePort{Name: ptr.Deref(port.Name, ""), Protocol: ptr.Deref(port.Protocol, ""), Port: ptr.Deref(port.Port, 0)})
		}
		service := slice.Labels[discoveryv1.LabelServiceName]
		for _, endpoint := range slice.Endpoints {
			address, err := netip.ParseAddr(endpoint.Addresses[0])
			if err == nil && service != "" && ptr.Deref(endpoint.Conditions.Ready, true) {
				hostname := cmp.Or(ptr.Deref(endpoint.Hostname, ""), dashed(address))
				targets = append(targets, target{hostname, hostname + "." + z.serviceName(slice.Namespace, service), address, ports})
			}
		}
	}
	return targets
}

// serviceRecords answers for a Service's name, with below holding any labels under it, outermost first.
func (z *Zone) serviceRecords(question dns.Question, service *corev1.Service, below []string) result {
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		if len(below) > 0 {
			return result{}
		}
		alias := dns.Fqdn(service.Spec.ExternalName)
		return result{exists: true, alias: alias, records: []dns.RR{&dns.CNAME{Hdr: header(question.Name, dns.TypeCNAME), Target: alias}}}
	}
	isPort := len(below) > 0 && strings.HasPrefix(below[0], "_")
	targets := z.clusterIPs(service)
	if len(targets) == 0 || len(below) == 1 && !isPort {
		targets = z.endpoints(byService, service.Namespace+"/"+service.Name)
	}
	var records, extra []dns.RR
	for _, target := range targets {
		if len(below) == 0 || len(below) == 1 && below[0] == target.hostname {
			records = append(records, addressRecord(question.Name, target.address))
		}
		for _, port := range target.ports {
			named := len(below) == 2 && below[0] == "_"+strings.ToLower(string(port.Protocol)) && below[1] == "_"+port.Name
			if named || len(below) == 0 && question.Qtype == dns.TypeSRV {
				records = append(records, &dns.SRV{Hdr: header(question.Name, dns.TypeSRV), Weight: 100, Port: uint16(port.Port), Target: target.name}) //nolint:gosec // A valid port.
				extra = append(extra, addressRecord(target.name, target.address))
			}
		}
	}
	found := only(question, dns.Dedup(records, nil)...)
	if question.Qtype == dns.TypeSRV {
		found.extra = dns.Dedup(extra, nil)
	}
	return found
}

func (z *Zone) pointers(question dns.Question, address netip.Addr) result {
	var targets []target
	services, _ := z.services.ByIndex(byAddress, address.String())
	for _, service := range services {
		targets = append(targets, z.clusterIPs(service.(*corev1.Service))...)
	}
	if len(targets) == 0 {
		targets = z.endpoints(byAddress, address.String())
	}
	// A name that a pod has chosen comes before those made from its address.
	var named, unnamed []dns.RR
	for _, target := range targets {
		record := &dns.PTR{Hdr: header(question.Name, dns.TypePTR), Ptr: target.name}
		if target.address == address && target.hostname == dashed(address) {
			unnamed = append(unnamed, record)
		} else if target.address == address {
			named = append(named, record)
		}
	}
	if len(named) == 0 {
		named = unnamed
	}
	return only(question, dns.Dedup(named, nil)...)
}
