package tenant

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	runtimecache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/changes"
	"github.com/sublet-dev/sublet/internal/translate"
)

// hostRecheck is for the host's Services and endpoints, which are not Sublet's and so are not watched.
const hostRecheck = 30 * time.Second

// podSurveyInterval is the least time between two surveys of tenants' pods.
const podSurveyInterval = 100 * time.Millisecond

// perimeter is what the server has observed of the host's network.
type perimeter struct {
	services netip.Prefix
	// current has those of the host's own addresses that look public, which isolated pods must not reach either.
	current atomic.Pointer[[]netip.Prefix]
	network atomic.Pointer[networkMap]
	// probeResult is nil until one has been read or a probe has completed. probeSite is nil in the shared server.
	probeResult atomic.Pointer[probeResult]
	probeSite   atomic.Pointer[probeSite]

	// mu serializes surveys, and guards host.
	mu   sync.Mutex
	host hostAddresses
	// loaded says that loadNetworkState has succeeded.
	loaded                            atomic.Bool
	standaloneSurvey, standaloneProbe sync.Once
}

func (p *perimeter) ranges() []netip.Prefix { return *p.current.Load() }

// survey reads the host's addresses, for the next surveyPods.
func (p *perimeter) survey(ctx context.Context, nodesFrom, live client.Reader) error {
	host, err := readHostAddresses(ctx, nodesFrom, live)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.host = host; p.network.Load() == nil { // The cache of pods may not have started.
		p.publish(buildNetworkMap(host, nil, nil, nil))
	}
	return nil
}

func (p *perimeter) publish(network *networkMap) (changed bool) {
	p.current.Store(new(network.listPublicRanges(p.services)))
	return !reflect.DeepEqual(p.network.Swap(network), network)
}

// surveyPods combines the host's addresses with the cached Tenants and their pods, and reconciles all tenants if the result has changed.
// Unless prune is true it keeps the addresses that pods have released, so that one periodic survey removes them all.
func (r *Reconciler) surveyPods(ctx context.Context, prune bool) error {
	p, tenants, pods := &r.perimeter, &v1alpha1.TenantList{}, &corev1.PodList{}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := r.Client.List(ctx, pods, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing tenants' pods: %w", err)
	}
	if !r.lone {
		if err := r.Client.List(ctx, tenants, client.UnsafeDisableDeepCopy); err != nil {
			return fmt.Errorf("listing Tenants: %w", err)
		}
	}
	subnets := p.network.Load().podSubnets
	if r.InPod && !containsAddress(p.host.podRanges, r.Address) {
		subnets = slices.Concat(subnets, []netip.Prefix{getSubnet(r.Address)})
	}
	network := buildNetworkMap(p.host, tenants.Items, pods.Items, subnets)
	if !prune {
		network.retainUnconfinedPods(p.network.Load())
	}
	if p.publish(network) {
		r.ReconcileAll()
	}
	return nil
}

// surveyHost reads the host's addresses again.
func (r *Reconciler) surveyHost(ctx context.Context) error {
	nodesFrom := r.Client
	if r.lone { // An informer would block until it is allowed to list nodes.
		nodesFrom = r.Live
	}
	if err := r.perimeter.survey(ctx, nodesFrom, r.Live); err != nil {
		return err
	}
	return r.surveyPods(ctx, true)
}

// loadNetworkState must succeed before a tenant's policies are written. Without the pods'
// addresses and the stored probe result, a restart would loosen them and keep new pods Pending.
func (r *Reconciler) loadNetworkState(ctx context.Context) error {
	if r.perimeter.loaded.Load() {
		return nil
	}
	result, err := r.readProbeResult(ctx)
	if err != nil {
		return err
	}
	r.perimeter.probeResult.CompareAndSwap(nil, &result)
	if r.lone {
		err = r.surveyHost(ctx)
	} else {
		err = r.surveyPods(ctx, true)
	}
	if err != nil {
		return err
	}
	r.perimeter.loaded.Store(true)
	return nil
}

// notifyOnChange returns an event handler that signals due for each added or deleted object, and for each update for which differs is true.
func notifyOnChange[T client.Object](due chan<- struct{}, differs func(before, after T) bool) cache.ResourceEventHandler {
	return changes.Handler(func(before, after client.Object) {
		if before != nil && after != nil && !differs(before.(T), after.(T)) {
			return
		}
		select {
		case due <- struct{}{}:
		default:
		}
	})
}

// watchPerimeter has every tenant's policies follow the host's nodes.
func (r *Reconciler) watchPerimeter(ctx context.Context, nodes runtimecache.Informer) error {
	due := make(chan struct{}, 1)
	_, err := nodes.AddEventHandler(notifyOnChange(due, func(a, b *corev1.Node) bool {
		return !slices.Equal(a.Status.Addresses, b.Status.Addresses) || !slices.Equal(a.Spec.PodCIDRs, b.Spec.PodCIDRs) || !slices.Equal(getTunnelAddresses(a), getTunnelAddresses(b))
	}))
	if err == nil {
		r.pollHostAddresses(ctx, due)
	}
	return err
}

// pollHostAddresses surveys the host periodically and on each signal of due, which may be nil, until ctx ends.
func (r *Reconciler) pollHostAddresses(ctx context.Context, due <-chan struct{}) {
	for ticks := time.Tick(hostRecheck); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		case <-due:
		}
		if err := r.surveyHost(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Tenants' policies may lack the host's newest addresses")
		}
	}
}

// watchPodAddresses has every tenant's policies follow the other tenants' isolation settings, and the addresses of their pods.
func (r *Reconciler) watchPodAddresses(ctx context.Context, informers runtimecache.Informers) error {
	due := make(chan struct{}, 1)
	for kind, handler := range map[client.Object]cache.ResourceEventHandler{
		&corev1.Pod{}:      notifyOnChange(due, func(a, b *corev1.Pod) bool { return !slices.Equal(getPodAddresses(a), getPodAddresses(b)) }),
		&v1alpha1.Tenant{}: notifyOnChange(due, func(a, b *v1alpha1.Tenant) bool { return !reflect.DeepEqual(a.Spec.Isolation, b.Spec.Isolation) }),
	} {
		informer, err := informers.GetInformer(ctx, kind)
		if err == nil {
			_, err = informer.AddEventHandler(handler)
		}
		if err != nil && ctx.Err() == nil {
			return fmt.Errorf("watching %T on the host: %w", kind, err)
		}
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		select {
		case <-ctx.Done():
		case <-due:
			_ = r.surveyPods(ctx, false) // A synced cache fails only once the server has stopped.
		}
	}, podSurveyInterval)
	return nil
}

func endpointsOf(ctx context.Context, host client.Reader, service client.ObjectKey) ([]discoveryv1.EndpointSlice, error) {
	list := &discoveryv1.EndpointSliceList{}
	err := host.List(ctx, list, client.InNamespace(service.Namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service.Name})
	return list.Items, err
}

func sliceAddresses(from []discoveryv1.EndpointSlice) (addresses []netip.Addr) {
	for _, slice := range from {
		for _, endpoint := range slice.Endpoints {
			addresses = append(addresses, parseAddresses(endpoint.Addresses...)...)
		}
	}
	return addresses
}

func parseAddresses(texts ...string) (addresses []netip.Addr) {
	for _, text := range texts {
		if address, err := netip.ParseAddr(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// findHostServices leaves out one that does not exist yet.
func (s *scope) findHostServices(ctx context.Context) error {
	if err := s.loadNetworkState(ctx); err != nil {
		return err
	}
	for _, name := range s.tenant.Spec.Isolation.AllowedServices {
		s.recheckIn(hostRecheck)
		var key client.ObjectKey
		key.Namespace, key.Name, _ = strings.Cut(name, "/")
		found := translate.HostService{Service: &corev1.Service{}}
		err := s.Live.Get(ctx, key, found.Service)
		if err == nil && (len(found.Spec.Selector) == 0 || found.Spec.ClusterIP == corev1.ClusterIPNone) {
			found.Slices, err = endpointsOf(ctx, s.Live, key)
		}
		if err == nil {
			s.hostServices = append(s.hostServices, found)
		} else if !apierrors.IsNotFound(err) {
			return fmt.Errorf("reading the host Service %s: %w", name, err)
		}
	}
	return nil
}

func (s *scope) hostServiceAddresses() map[string][]netip.Addr {
	byName := map[string][]netip.Addr{}
	for _, service := range s.hostServices {
		addresses := parseAddresses(service.Spec.ClusterIPs...)
		if len(addresses) == 0 {
			addresses = sliceAddresses(service.Slices)
		}
		byName[service.Namespace+"/"+service.Name] = addresses
	}
	return byName
}
