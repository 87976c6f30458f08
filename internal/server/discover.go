package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodeutil "k8s.io/kubernetes/pkg/util/node"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// discover returns the URL of the server's Service, or nothing while only a port-forward reaches it.
func discover(ctx context.Context, live, cached client.Reader, domain string) (string, error) {
	service := &corev1.Service{}
	err := live.Get(ctx, client.ObjectKey{Namespace: v1alpha1.SystemNamespace, Name: v1alpha1.ServerName}, service)
	if err != nil {
		return "", fmt.Errorf("reading the server's Service: %w", err)
	}
	address, port := domain, service.Spec.Ports[0].Port
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		address = cmp.Or(address, ingress.Hostname, ingress.IP)
	}
	if service.Spec.Type == corev1.ServiceTypeNodePort {
		if port = service.Spec.Ports[0].NodePort; address == "" {
			if address, err = nodeAddress(ctx, cached); err != nil {
				return "", err
			}
		}
	}
	if address == "" {
		return "", nil
	}
	return "https://" + net.JoinHostPort(address, fmt.Sprint(port)), nil
}

// nodeAddress takes the oldest ready node, so that it changes as seldom as it can.
func nodeAddress(ctx context.Context, nodes client.Reader) (string, error) {
	list := &corev1.NodeList{}
	err := nodes.List(ctx, list, client.UnsafeDisableDeepCopy)
	slices.SortFunc(list.Items, func(a, b corev1.Node) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for _, kind := range []corev1.NodeAddressType{corev1.NodeExternalIP, corev1.NodeInternalIP} {
		for _, node := range list.Items {
			i := slices.IndexFunc(node.Status.Addresses, func(address corev1.NodeAddress) bool { return address.Type == kind })
			if i >= 0 && nodeutil.IsNodeReady(&node) {
				return node.Status.Addresses[i].Address, nil
			}
		}
	}
	return "", err
}
