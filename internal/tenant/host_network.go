package tenant

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// The prefix lengths that are assumed for the subnet of a public address whose range the host does not declare.
const ipv4SubnetBits, ipv6SubnetBits = 24, 64

// hostAddresses is what the host declares about its own network.
type hostAddresses struct {
	// nodesKnown is false in a standalone cluster that may not list nodes.
	nodesKnown bool
	// nodes and api are the addresses of the nodes and of the API's endpoints.
	nodes, api []netip.Addr
	// nodeSources are the further addresses from which a node may connect to pods.
	nodeSources []netip.Addr
	podRanges   []netip.Prefix
	// cilium says that an ipBlock matches no pod and, by default, no node. An ingress policy would then block the nodes.
	cilium bool
}

// readHostAddresses skips what a standalone cluster is forbidden to read. nodesFrom may be a cache.
func readHostAddresses(ctx context.Context, nodesFrom, live client.Reader) (hostAddresses, error) {
	nodes := &corev1.NodeList{}
	nodesErr := nodesFrom.List(ctx, nodes, client.UnsafeDisableDeepCopy)
	api, apiErr := endpointsOf(ctx, live, client.ObjectKey{Namespace: metav1.NamespaceDefault, Name: "kubernetes"})
	pools, poolsErr := listOptionalKind(ctx, live, schema.GroupVersionKind{Group: "crd.projectcalico.org", Version: "v1", Kind: "IPPoolList"})
	ciliumNodes, ciliumErr := listOptionalKind(ctx, live, schema.GroupVersionKind{Group: "cilium.io", Version: "v2", Kind: "CiliumNodeList"}, client.Limit(1))
	if err := errors.Join(slices.DeleteFunc([]error{nodesErr, apiErr, poolsErr, ciliumErr}, apierrors.IsForbidden)...); err != nil {
		return hostAddresses{}, fmt.Errorf("finding the host's addresses: %w", err)
	}
	host := hostAddresses{nodesKnown: nodesErr == nil, api: sliceAddresses(api), podRanges: getCalicoPodRanges(pools), cilium: len(ciliumNodes) > 0}
	for _, node := range nodes.Items {
		for _, address := range node.Status.Addresses {
			host.nodes = append(host.nodes, parseAddresses(address.Address)...)
		}
		host.nodeSources = append(host.nodeSources, getTunnelAddresses(&node)...)
		for _, pods := range parsePrefixes(node.Spec.PodCIDRs...) {
			// Flannel gives a node the first address of its range, and host-local IPAM gives its bridge the second.
			host.podRanges, host.nodeSources = append(host.podRanges, pods), append(host.nodeSources, pods.Addr(), pods.Addr().Next())
		}
	}
	host.podRanges = translate.MergePrefixes(host.podRanges)
	return host, nil
}

// listOptionalKind returns no items if the host does not serve listKind.
func listOptionalKind(ctx context.Context, live client.Reader, listKind schema.GroupVersionKind, options ...client.ListOption) ([]unstructured.Unstructured, error) {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(listKind)
	err := live.List(ctx, list, options...)
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil, nil
	}
	return list.Items, err
}

// getCalicoPodRanges skips disabled pools, which admins create to name networks that have no pods.
func getCalicoPodRanges(pools []unstructured.Unstructured) (ranges []netip.Prefix) {
	for _, pool := range pools {
		cidr, _, _ := unstructured.NestedString(pool.Object, "spec", "cidr")
		disabled, _, _ := unstructured.NestedBool(pool.Object, "spec", "disabled")
		uses, _, _ := unstructured.NestedStringSlice(pool.Object, "spec", "allowedUses")
		if !disabled && (len(uses) == 0 || slices.Contains(uses, "Workload")) {
			ranges = append(ranges, parsePrefixes(cidr)...)
		}
	}
	return ranges
}

// getTunnelAddresses returns the addresses that a network plugin has taken from the pod ranges for node itself.
func getTunnelAddresses(node *corev1.Node) (addresses []netip.Addr) {
	for _, key := range []string{
		"projectcalico.org/IPv4IPIPTunnelAddr", "projectcalico.org/IPv4VXLANTunnelAddr", "projectcalico.org/IPv6VXLANTunnelAddr",
		"projectcalico.org/IPv4WireguardInterfaceAddr", "projectcalico.org/IPv6WireguardInterfaceAddr",
		"network.cilium.io/ipv4-cilium-host", "network.cilium.io/ipv6-cilium-host",
	} {
		addresses = append(addresses, parseAddresses(node.Annotations[key])...)
	}
	return addresses
}

func parsePrefixes(cidrs ...string) (ranges []netip.Prefix) {
	for _, cidr := range cidrs {
		if prefix, err := netip.ParsePrefix(cidr); err == nil {
			ranges = append(ranges, prefix.Masked())
		}
	}
	return ranges
}

func toPrefixes(addresses []netip.Addr) (ranges []netip.Prefix) {
	for _, address := range addresses {
		ranges = append(ranges, netip.PrefixFrom(address, address.BitLen()))
	}
	return ranges
}

func containsAddress(ranges []netip.Prefix, address netip.Addr) bool {
	return slices.ContainsFunc(ranges, func(prefix netip.Prefix) bool { return prefix.Contains(address) })
}

func getSubnet(address netip.Addr) netip.Prefix {
	if address.Is4() {
		return netip.PrefixFrom(address, ipv4SubnetBits).Masked()
	}
	return netip.PrefixFrom(address, ipv6SubnetBits).Masked()
}
