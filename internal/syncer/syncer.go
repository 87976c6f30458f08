package syncer

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/pod-security-admission/policy"
	"k8s.io/utils/clock"
	runtimecache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// Host is the cluster that runs the pods.
type Host struct {
	Config *rest.Config
	// Client reads from Cache, and Live from the API server.
	Client, Live client.Client
	Cache        runtimecache.Cache
	// DialPod connects to a pod's address, once that has been checked.
	DialPod func(ctx context.Context, network, address string) (net.Conn, error)
	Clock   clock.Clock
	// Warden is set in a Dedicated tenant's pod, and AskLeader in a replica.
	Warden    Warden
	AskLeader func(context.Context, NameClaim) error
	// Only is the one namespace of a cluster that has no shared server.
	Only string
}

// Syncer watches the host once for all tenants.
type Syncer struct {
	host        Host
	clientset   kubernetes.Interface
	streamURL   *url.URL
	streams     http.RoundTripper
	podSecurity policy.Evaluator
	hostNames   *hostNames
	// standIns is nil, unless Host.Only is set.
	standIns *standIns
	// customKinds caches the kinds of the host's CRDs, by the CRD's name.
	customKinds *utilcache.Expiring
	// absentKinds has the Go types that the host has recently not served.
	absentKinds *utilcache.Expiring

	handlersMu sync.Mutex
	// handlers has the kinds that are watched on the host.
	handlers map[watchedKind]cache.ResourceEventHandlerRegistration

	mu sync.RWMutex
	// tenants has the running tenants, by what ownerOf says of their objects.
	tenants map[string]*Tenant
}

// New prepares the host's informers. They start with host.Cache.
func New(ctx context.Context, host Host) (*Syncer, error) {
	s := &Syncer{
		host: host, tenants: map[string]*Tenant{}, hostNames: newHostNames(host.Clock),
		customKinds: utilcache.NewExpiring(), absentKinds: utilcache.NewExpiring(), handlers: map[watchedKind]cache.ResourceEventHandlerRegistration{},
	}
	var err error
	if s.clientset, err = kubernetes.NewForConfig(host.Config); err != nil {
		return nil, err
	}
	if s.streamURL, s.streams, err = streamTransport(host.Config); err != nil {
		return nil, err
	}
	if s.podSecurity, err = policy.NewEvaluator(policy.DefaultChecks(), nil); err != nil {
		return nil, err
	}
	if host.Only != "" {
		if s.standIns, err = newStandIns(ctx, host, s.onlyClasses); err != nil {
			return nil, fmt.Errorf("finding out what the host lets this cluster read: %w", err)
		}
		s.host.Client = s.standIns
	} else if err := host.Cache.IndexField(ctx, &corev1.PersistentVolume{}, volumeNamespaceIndex, volumeNamespace); err != nil {
		return nil, fmt.Errorf("indexing the host's volumes: %w", err)
	}
	for field, index := range map[string]client.IndexerFunc{podIPIndex: podIPs, podNodeIndex: podNode} {
		if err := host.Cache.IndexField(ctx, &corev1.Pod{}, field, index); err != nil {
			return nil, fmt.Errorf("indexing the host's pods: %w", err)
		}
	}
	for _, watched := range watchedOnHost() {
		if s.standIns.makesUp(watched.example) {
			continue
		}
		if err := s.watchHost(ctx, watched.example); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Syncer) onlyClasses() (classes v1alpha1.Classes) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if t := s.tenants[s.host.Only]; t != nil {
		classes = t.translator().Spec.Classes
	}
	return classes
}

type watched struct {
	example    client.Object
	list       client.ObjectList
	namespaced bool
}

func watchedOnHost() []watched {
	return []watched{
		{&corev1.Pod{}, &corev1.PodList{}, true},
		{&corev1.Service{}, &corev1.ServiceList{}, true},
		{&corev1.ConfigMap{}, &corev1.ConfigMapList{}, true},
		{&corev1.Secret{}, &corev1.SecretList{}, true},
		{&corev1.PersistentVolumeClaim{}, &corev1.PersistentVolumeClaimList{}, true},
		{&corev1.Event{}, &corev1.EventList{}, true},
		{&discoveryv1.EndpointSlice{}, &discoveryv1.EndpointSliceList{}, true},
		{&networkingv1.Ingress{}, &networkingv1.IngressList{}, true},
		{&networkingv1.NetworkPolicy{}, &networkingv1.NetworkPolicyList{}, true},
		{&policyv1.PodDisruptionBudget{}, &policyv1.PodDisruptionBudgetList{}, true},
		{&resourcev1.ResourceClaim{}, &resourcev1.ResourceClaimList{}, true},
		{&resourcev1.ResourceClaimTemplate{}, &resourcev1.ResourceClaimTemplateList{}, true},
		{&corev1.Node{}, &corev1.NodeList{}, false},
		{&corev1.PersistentVolume{}, &corev1.PersistentVolumeList{}, false},
		{&storagev1.StorageClass{}, &storagev1.StorageClassList{}, false},
		{&networkingv1.IngressClass{}, &networkingv1.IngressClassList{}, false},
		{&nodev1.RuntimeClass{}, &nodev1.RuntimeClassList{}, false},
		{&schedulingv1.PriorityClass{}, &schedulingv1.PriorityClassList{}, false},
		{&resourcev1.DeviceClass{}, &resourcev1.DeviceClassList{}, false},
	}
}

// OnlyCopies lists the kinds of which the host's cache need hold only what has Sublet's label.
func OnlyCopies() []client.Object {
	var kinds []client.Object
	for _, watched := range watchedOnHost() {
		switch watched.example.(type) {
		case *corev1.Event, *networkingv1.Ingress: // Events have no labels, and anyone's Ingress can take a host name.
		default:
			if watched.namespaced {
				kinds = append(kinds, watched.example)
			}
		}
	}
	return kinds
}

// route tells the tenants that a change on the host bears on.
func (s *Syncer) route(before, after client.Object) {
	if was, is := s.standIns.changed(before), s.standIns.changed(after); was != nil || is != nil {
		s.route(was, is)
	}
	namespaces := []string{ownerOf(either(after, before))}
	switch object := either(after, before).(type) {
	case *corev1.Node:
		if !nodeChanged(before, after) {
			return
		}
	case *corev1.PersistentVolume:
		namespaces = slices.Concat(volumeNamespace(object), volumeNamespace(either(before, after)))
	default:
		if names, ok := hostNamesOf(object); ok && after != nil {
			s.hostNames.record(object, ownerOf(object), names)
		} else if ok {
			s.hostNames.record(object, ownerOf(object), nil)
		}
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if slices.Equal(namespaces, []string{""}) {
		namespaces = slices.Collect(maps.Keys(s.tenants))
	}
	for _, namespace := range namespaces {
		if t := s.tenants[namespace]; t != nil {
			t.hostChanged(before, after)
		}
	}
}

func either(first, second client.Object) client.Object {
	if first != nil {
		return first
	}
	return second
}
