package sharedlb

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	runtimecache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/changes"
)

// aboutIndex finds events by the UID of their object.
const aboutIndex = "involvedObject.uid"

// Controller serves the claims of one host.
type Controller struct {
	live client.Client
	// cache is the controller's own: claims and their pods need not be any tenant's.
	cache     runtimecache.Cache
	nodes     client.Reader
	watchPods func() error
	clock     clock.PassiveClock
	queue     workqueue.TypedRateLimitingInterface[ref]

	fleet fleet
	// refused has the claims that are waiting for room. The fleet's lock guards it.
	refused map[ref]bool
}

// Setup adds the controller to mgr. live reads from the API server.
func Setup(ctx context.Context, mgr manager.Manager, live client.Client, clock clock.PassiveClock) error {
	c := &Controller{live: live, nodes: mgr.GetClient(), clock: clock, fleet: fleet{live: live}, refused: map[ref]bool{}}
	c.queue = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[ref](20*time.Millisecond, refusalRecheck))
	system := map[string]runtimecache.Config{v1alpha1.SystemNamespace: {}}
	notTenants, err := labels.Parse("!" + v1alpha1.ComponentLabel)
	if err != nil {
		return err
	}
	c.cache, err = runtimecache.New(mgr.GetConfig(), runtimecache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(), DefaultTransform: runtimecache.TransformStripManagedFields(),
		ByObject: map[client.Object]runtimecache.ByObject{
			&corev1.Pod{}: {Transform: slimPod}, &corev1.Service{}: {Label: notTenants}, &corev1.Event{}: {Namespaces: system}, &discoveryv1.EndpointSlice{}: {Namespaces: system},
		},
	})
	if err != nil {
		return err
	}
	// A host with no claim is spared a watch of all its pods.
	c.watchPods = sync.OnceValue(func() error { return c.watch(ctx, &corev1.Pod{}, c.podChanged) })
	reconciler, err := controller.NewTypedUnmanaged("shared-load-balancers", controller.TypedOptions[ref]{
		Reconciler: c, MaxConcurrentReconciles: 4, SkipNameValidation: new(true), Logger: mgr.GetLogger(),
		NewQueue: func(string, workqueue.TypedRateLimiter[ref]) workqueue.TypedRateLimitingInterface[ref] {
			return c.queue
		},
	})
	return errors.Join(err,
		c.cache.IndexField(ctx, &corev1.Event{}, aboutIndex, func(event client.Object) []string { return []string{string(event.(*corev1.Event).InvolvedObject.UID)} }),
		c.cache.IndexField(ctx, &discoveryv1.EndpointSlice{}, claimKey, func(slice client.Object) []string { return []string{slice.GetLabels()[claimKey]} }),
		c.cache.IndexField(ctx, &corev1.Service{}, selectorIndex, selectorKeys), c.cache.IndexField(ctx, &v1alpha1.SharedLoadBalancer{}, selectorIndex, selectorKeys),
		c.watch(ctx, &v1alpha1.SharedLoadBalancer{}, c.claimChanged), c.watch(ctx, &corev1.Service{}, c.serviceChanged), c.watch(ctx, &v1alpha1.LoadBalancerPool{}, c.poolChanged),
		c.watch(ctx, &discoveryv1.EndpointSlice{}, c.sliceChanged), c.watch(ctx, &corev1.Event{}, c.eventCame),
		mgr.Add(manager.RunnableFunc(c.cache.Start)),
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error {
			if !c.cache.WaitForCacheSync(ctx) {
				return nil
			}
			return reconciler.Start(ctx)
		})),
	)
}

// watch calls changed for both sides of each change.
func (c *Controller) watch(ctx context.Context, kind client.Object, changed func(ctx context.Context, object client.Object, exists bool)) error {
	informer, err := c.cache.GetInformer(ctx, kind, runtimecache.BlockUntilSynced(false))
	if err != nil {
		return err
	}
	_, err = informer.AddEventHandler(changes.Handler(func(before, after client.Object) {
		if before != nil {
			changed(ctx, before, after != nil)
		}
		if after != nil {
			changed(ctx, after, true)
		}
	}))
	return err
}

func (c *Controller) claimChanged(_ context.Context, object client.Object, _ bool) {
	if claim := claimOf(object); claim != nil {
		c.queue.Add(claim.ref)
	}
}

func (c *Controller) serviceChanged(ctx context.Context, object client.Object, exists bool) {
	if object.GetNamespace() != v1alpha1.SystemNamespace || object.GetLabels()[v1alpha1.PoolKey] == "" {
		c.claimChanged(ctx, object, exists)
		return
	}
	c.fleet.saw(object.(*corev1.Service), exists)
	c.reviewBalancer(object.(*corev1.Service))
}

func (c *Controller) reviewBalancer(service *corev1.Service) {
	c.queue.Add(ref{Kind: kindBalancer, Name: service.Name})
	if b, err := readBalancer(service); err == nil {
		for _, a := range b.Claims {
			c.queue.Add(a.ref)
		}
	}
}

func (c *Controller) poolChanged(ctx context.Context, pool client.Object, _ bool) {
	services := &corev1.ServiceList{}
	// It fails only once the cache has stopped.
	_ = c.cache.List(ctx, services, client.InNamespace(v1alpha1.SystemNamespace), client.MatchingLabels{v1alpha1.PoolKey: pool.GetName()})
	for _, service := range services.Items {
		c.reviewBalancer(&service)
	}
	c.fleet.mu.Lock()
	defer c.fleet.mu.Unlock()
	c.retryRefused()
}

func (c *Controller) sliceChanged(_ context.Context, slice client.Object, _ bool) {
	if claim := slice.GetLabels()[claimKey]; claim != "" {
		c.queue.Add(ref{Kind: kindSlices, Name: claim})
	}
}

func (c *Controller) eventCame(ctx context.Context, event client.Object, _ bool) {
	about, service := event.(*corev1.Event).InvolvedObject, &corev1.Service{}
	if about.Kind == kindService && c.cache.Get(ctx, client.ObjectKey{Namespace: about.Namespace, Name: about.Name}, service) == nil {
		c.reviewBalancer(service)
	}
}

// selectorIndex finds claims by one of the labels that they select.
const selectorIndex = "selector"

func selectorKeys(object client.Object) []string {
	if claim := claimOf(object); claim != nil && len(claim.Selector) > 0 {
		key := slices.Min(slices.Collect(maps.Keys(claim.Selector)))
		return []string{key + "=" + claim.Selector[key]}
	}
	return nil
}

func (c *Controller) podChanged(ctx context.Context, pod client.Object, _ bool) {
	for key, value := range pod.GetLabels() {
		for _, list := range []client.ObjectList{&corev1.ServiceList{}, &v1alpha1.SharedLoadBalancerList{}} {
			// These fail only once the cache has stopped.
			_ = c.cache.List(ctx, list, client.InNamespace(pod.GetNamespace()), client.MatchingFields{selectorIndex: key + "=" + value}, client.UnsafeDisableDeepCopy)
			_ = meta.EachListItem(list, func(item runtime.Object) error {
				c.claimChanged(ctx, item.(client.Object), true)
				return nil
			})
		}
	}
}

// podsOf finds none for a selector that is empty or invalid.
func (c *Controller) podsOf(ctx context.Context, claim *claim) ([]corev1.Pod, error) {
	if err := c.watchPods(); err != nil || len(claim.Selector) == 0 {
		return nil, err
	}
	pods := &corev1.PodList{}
	err := c.cache.List(ctx, pods, client.InNamespace(claim.Namespace), client.MatchingLabelsSelector{Selector: labels.SelectorFromValidatedSet(claim.Selector)}, client.UnsafeDisableDeepCopy)
	return pods.Items, err
}

func (c *Controller) zoneOf(ctx context.Context, name string) string {
	node := &corev1.Node{}
	_ = c.nodes.Get(ctx, client.ObjectKey{Name: name}, node, client.UnsafeDisableDeepCopy) // One that is gone has no zone.
	return node.Labels[corev1.LabelTopologyZone]
}
