package tenant

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// networkMap tells the addresses of tenants' pods from all others. It is immutable.
type networkMap struct {
	// restrictIngress is false where an ingress policy would only block the host's own connections.
	restrictIngress bool
	// restrictOpenEgress is true where Open tenants' egress policies take its place. openTenants are then their names.
	restrictOpenEgress bool
	openTenants        []string
	// podRanges and nodeAddresses are as in translate.HostNetwork.
	podRanges, nodeAddresses []netip.Prefix
	// podSubnets are the subnets of all public pod addresses that have been seen outside podRanges. Egress
	// closes them whole, so that a new pod is covered from its start. They can contain load balancers, so ingress does not.
	podSubnets []netip.Prefix
	// unconfinedPods has the addresses outside podRanges of pods that may connect to other tenants' pods, by tenant name.
	unconfinedPods map[string][]netip.Prefix
	// clients has the other tenants' names, by the host namespaces in their spec.isolation.allowedServices.
	clients map[string][]string
	// nodes and api are the addresses behind the startup checks.
	nodes, api []netip.Addr
}

// buildNetworkMap takes the pods of all tenants, and the subnets that are already known to have pods.
func buildNetworkMap(host hostAddresses, tenants []v1alpha1.Tenant, pods []corev1.Pod, knownSubnets []netip.Prefix) *networkMap {
	m := &networkMap{podRanges: host.podRanges, api: host.api, unconfinedPods: map[string][]netip.Prefix{}, clients: map[string][]string{}}
	owners, nodes, subnets := map[netip.Addr]string{}, slices.Clone(host.nodes), slices.Clone(knownSubnets)
	for _, pod := range pods {
		if !host.nodesKnown {
			nodes = append(nodes, parseAddresses(pod.Status.HostIP)...)
		}
		for _, address := range getPodAddresses(&pod) {
			owners[address] = pod.Labels[v1alpha1.TenantLabel]
		}
	}
	confined := map[string]bool{}
	for _, tenant := range tenants {
		isolation := tenant.Spec.Isolation
		if host.cilium && isolation.Network == v1alpha1.NetworkOpen {
			m.openTenants = append(m.openTenants, tenant.Name)
		}
		if confined[tenant.Name] = !canReachPods(isolation, host.podRanges, owners); !confined[tenant.Name] {
			continue // As a client, it would reach all of a tenant's pods, and not only those of the Service.
		}
		for _, service := range isolation.AllowedServices {
			namespace, _, _ := strings.Cut(service, "/")
			m.clients[namespace] = append(m.clients[namespace], tenant.Name)
		}
	}
	for address, owner := range owners {
		if containsAddress(host.podRanges, address) {
			continue
		}
		subnets = append(subnets, getSubnet(address))
		if !confined[owner] && !host.cilium {
			m.unconfinedPods[owner] = append(m.unconfinedPods[owner], netip.PrefixFrom(address, address.BitLen()))
		}
	}
	// Calico's IPAM ignores the nodes' ranges, and can give their first addresses to pods.
	sources := slices.DeleteFunc(slices.Concat(host.nodes, host.nodeSources), func(address netip.Addr) bool {
		return owners[address] != "" || !containsAddress(host.podRanges, address)
	})
	m.restrictIngress, m.restrictOpenEgress = host.nodesKnown && !host.cilium, host.cilium
	m.nodeAddresses, m.podSubnets = translate.MergePrefixes(toPrefixes(sources)), translate.MergePrefixes(translate.PublicOnly(subnets))
	m.nodes = slices.Compact(slices.SortedFunc(slices.Values(nodes), netip.Addr.Compare))
	// Equal inputs must give equal maps, whatever their order.
	for owner, addresses := range m.unconfinedPods {
		m.unconfinedPods[owner] = translate.MergePrefixes(addresses)
	}
	slices.Sort(m.openTenants)
	for _, names := range m.clients {
		slices.Sort(names)
	}
	return m
}

// retainUnconfinedPods adds the addresses that previous has. Call it before m is published.
func (m *networkMap) retainUnconfinedPods(previous *networkMap) {
	for owner, addresses := range previous.unconfinedPods {
		m.unconfinedPods[owner] = translate.MergePrefixes(slices.Concat(m.unconfinedPods[owner], addresses))
	}
}

// getPodAddresses returns none for a pod that has its node's, or that has released its own.
func getPodAddresses(pod *corev1.Pod) (addresses []netip.Addr) {
	if pod.Spec.HostNetwork || podutil.IsPodTerminal(pod) {
		return nil
	}
	for _, ip := range pod.Status.PodIPs {
		addresses = append(addresses, parseAddresses(ip.IP)...)
	}
	return addresses
}

func canReachPods(isolation v1alpha1.Isolation, podRanges []netip.Prefix, podOwners map[netip.Addr]string) bool {
	return isolation.Network == v1alpha1.NetworkOpen || slices.ContainsFunc(parsePrefixes(isolation.AllowedRanges...), func(allowed netip.Prefix) bool {
		return slices.ContainsFunc(podRanges, allowed.Overlaps) || slices.ContainsFunc(slices.Collect(maps.Keys(podOwners)), allowed.Contains)
	})
}

// listPublicRanges returns the public addresses of the host's nodes, pods, Services and API.
func (m *networkMap) listPublicRanges(services netip.Prefix) []netip.Prefix {
	ranges := slices.Concat([]netip.Prefix{services}, m.podRanges, m.podSubnets, toPrefixes(m.nodes), toPrefixes(m.api))
	for _, node := range m.nodes {
		if node.Is6() { // EKS takes the addresses of a node's pods from its subnet.
			ranges = append(ranges, getSubnet(node))
		}
	}
	return translate.MergePrefixes(translate.PublicOnly(ranges))
}

// getIngressSettings returns the fields that the ingress policies of an isolated tenant depend on.
func (m *networkMap) getIngressSettings(tenant *translate.Tenant) translate.HostNetwork {
	if !m.restrictIngress {
		return translate.HostNetwork{}
	}
	network := translate.HostNetwork{RestrictIngress: true, PodRanges: m.podRanges, NodeAddresses: m.nodeAddresses}
	for owner, addresses := range m.unconfinedPods {
		if owner != tenant.Name {
			network.ForeignPods = append(network.ForeignPods, addresses...)
		}
	}
	for namespace, names := range m.clients {
		if namespace == tenant.HostNamespace || tenant.IsGateway() && strings.HasPrefix(namespace, tenant.View.NamespacePrefix()) {
			network.ClientTenants = append(network.ClientTenants, names...)
		}
	}
	slices.Sort(network.ClientTenants)
	network.ForeignPods, network.ClientTenants = translate.MergePrefixes(network.ForeignPods), slices.Compact(network.ClientTenants)
	return network
}
