package server

import (
	"context"
	"net"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/store"
)

// DefaultHelperImage is used if Config names none.
const DefaultHelperImage = "busybox:1.37"

// builtinQuota limits the resources that neither a tenant's quota nor Config.DefaultQuota names.
func builtinQuota() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourcePods: resource.MustParse("1000"), corev1.ResourceRequestsCPU: resource.MustParse("256"), corev1.ResourceRequestsMemory: resource.MustParse("1Ti"),
		corev1.ResourceServices: resource.MustParse("500"), corev1.ResourceServicesNodePorts: resource.MustParse("100"),
		corev1.ResourcePersistentVolumeClaims: resource.MustParse("200"), corev1.ResourceRequestsStorage: resource.MustParse("2Ti"),
	}
}

// Config describes a server.
type Config struct {
	Host *rest.Config
	// Dir holds the embedded store, and audit logs. The caller has locked it with LockDir.
	Dir string
	// Listener takes every tenant's users.
	Listener net.Listener
	// Address is where pods reach the server. It defaults to the listener's.
	Address netip.Addr
	// Endpoint is the URL that kubeconfigs name.
	Endpoint string
	// InCluster is for the chart's pod. With no Endpoint, its Service gives one, under Domain if that is set.
	InCluster bool
	Domain    string
	// Store, if it has endpoints, is used in place of the embedded one, by any number of replicas. This one is called Replica.
	Store   store.External
	Replica string
	// Image runs Dedicated tenants. PullSecrets name Secrets for it.
	Image       string
	PullSecrets []string
	// Monitor, if set, serves probes and metrics.
	Monitor net.Listener
	Backups Schedule
	// Issuer is trusted by the tenants that ask for it, if it has a URL.
	Issuer controlplane.Issuer
	// Resolvers answer for names outside a tenant's cluster, as host:port.
	Resolvers []string
	// HelperImage has sh, awk and nc.
	HelperImage string
	// DefaultQuota limits the resources that a tenant's quota does not name.
	DefaultQuota corev1.ResourceList
	// DialPod connects to a tenant's pod.
	DialPod func(ctx context.Context, network, address string) (net.Conn, error)
	Clock   clock.Clock
	// Ready is called once existing tenants answer. An error stops the server.
	Ready func(context.Context) error
}
