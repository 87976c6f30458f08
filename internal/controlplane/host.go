package controlplane

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	metrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"github.com/sublet-dev/sublet/internal/quota"
)

// RetainedVolume is a host volume that has outlasted the claim that it was provisioned for.
type RetainedVolume = quota.RetainedVolume

// PodMetrics is what a pod uses, and where.
type PodMetrics struct {
	metrics.PodMetrics
	Node string
}

// Host is what one tenant's control plane needs from the cluster that runs its pods.
type Host interface {
	// Admit returns why the host refuses a write, if it does. It is asked about new pods,
	// containers and claims, a volume's new reclaim policy, Services, Ingresses, and custom resources.
	Admit(ctx context.Context, object runtime.Object, dryRun bool) error
	// Review has the last word on changing an object, and refuses writes to what is the host's.
	Review(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, bySyncer bool) error
	// ReserveService fills in the cluster IP and node ports that the Service leaves
	// empty, and holds them. Unless it fails, call release once the Service has been
	// stored or refused.
	ReserveService(ctx context.Context, service *corev1.Service, dryRun bool) (release func(), err error)
	// HoldsData reports whether the host objects of a kind hold data, and so need a DeletionRecord to be deleted.
	HoldsData(kind schema.GroupKind) bool
	// ListRetainedVolumes returns the tenant's host volumes that no claim's request accounts for. pending is a claim that is being created, or nil.
	ListRetainedVolumes(ctx context.Context, pending *corev1.PersistentVolumeClaim) ([]RetainedVolume, error)

	// PodLogs opens a container's log.
	PodLogs(ctx context.Context, pod *corev1.Pod, options *corev1.PodLogOptions) (io.ReadCloser, error)
	// PodStream returns a handler for an exec, attach or portforward request.
	PodStream(ctx context.Context, pod *corev1.Pod, subresource string, query url.Values) (http.Handler, error)
	// PodMetrics returns what the tenant's pods use.
	PodMetrics(ctx context.Context) ([]PodMetrics, error)
	// Kubelet returns the tenant's part of a node's stats or metrics.
	Kubelet(ctx context.Context, node, path string) (body []byte, contentType string, err error)
	// Dial connects to address only if it belongs to one of the tenant's pods.
	Dial(ctx context.Context, address netip.AddrPort) (net.Conn, error)
}
