package sharedlb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

const (
	// kindBalancer and kindSlices are for the queue: a balancer by name, and the slices of a claim by its UID.
	kindBalancer, kindSlices = "balancer", "slices"
	// refusalRecheck is for what frees room without an event, such as a port's rest ending.
	refusalRecheck = 15 * time.Second
)

// Reconcile implements reconcile.TypedReconciler.
func (c *Controller) Reconcile(ctx context.Context, item ref) (result reconcile.Result, err error) {
	switch item.Kind {
	case kindBalancer:
		result.RequeueAfter, err = c.tend(ctx, item.Name)
	case kindSlices:
		err = c.sweep(ctx, types.UID(item.Name))
	default:
		result.RequeueAfter, err = c.serve(ctx, item)
	}
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return reconcile.Result{RequeueAfter: 20 * time.Millisecond}, nil // Something was behind.
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return result, nil
}

func (c *Controller) lookup(ctx context.Context, name ref) (*claim, error) {
	var object client.Object = &v1alpha1.SharedLoadBalancer{}
	if name.Kind == kindService {
		object = &corev1.Service{}
	}
	if err := c.cache.Get(ctx, client.ObjectKey{Namespace: name.Namespace, Name: name.Name}, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return claimOf(object), nil
}

func (c *Controller) serve(ctx context.Context, name ref) (recheck time.Duration, _ error) {
	claim, err := c.lookup(ctx, name)
	if err != nil {
		return 0, err
	}
	if claim == nil {
		_, err := c.place(ctx, name, nil, nil)
		return 0, err
	}
	if _, isWithdrawn := claim.object.GetAnnotations()[v1alpha1.WithdrawnAnnotation]; isWithdrawn {
		if _, err := c.place(ctx, name, nil, nil); err != nil {
			return 0, err
		}
		return 0, c.report(ctx, claim, member{}, &refusal{"NotAllowed", "the host's admin has not set spec.network.sharedLoadBalancers on the Tenant"})
	}
	pods, err := c.podsOf(ctx, claim)
	if err != nil {
		return 0, err
	}
	m, outcome := c.place(ctx, name, claim, pods)
	_, refused := errors.AsType[*refusal](outcome)
	if apierrors.IsConflict(outcome) || m.balancer == nil && outcome != nil && !refused && !apierrors.IsInvalid(outcome) && !apierrors.IsForbidden(outcome) {
		return 0, outcome // It is not known where the claim stands.
	}
	if m.balancer != nil {
		if err := c.writeSlices(ctx, claim.object.GetUID(), endpointSlices(m, m.find(name), pods, func(node string) string { return c.zoneOf(ctx, node) })); err != nil {
			return 0, err
		}
	}
	if outcome != nil {
		recheck = refusalRecheck
	}
	return recheck, c.report(ctx, claim, m, outcome)
}

// place returns the balancer that the claim is on, also beside an error. A nil claim gives up its ports.
func (c *Controller) place(ctx context.Context, name ref, claim *claim, pods []corev1.Pod) (member, error) {
	if err := c.fleet.lock(ctx); err != nil {
		return member{}, err
	}
	defer c.fleet.mu.Unlock()
	held, isHeld := c.fleet.holder(name)
	if isHeld && (claim == nil || held.find(name).UID != claim.object.GetUID()) {
		if err := c.fleet.write(ctx, held.with(name, nil, c.clock.Now())); err != nil {
			return member{}, err
		}
		c.queue.Add(ref{Kind: kindSlices, Name: string(held.find(name).UID)})
		held, isHeld = member{}, false
		c.retryRefused()
	}
	delete(c.refused, name)
	if claim == nil {
		return member{}, nil
	}
	next, err := c.decide(ctx, claim, pods, isHeld)
	if err == nil && next != held.balancer {
		err = c.fleet.write(ctx, next)
	}
	if err != nil {
		c.refused[name] = true
		return held, err
	}
	if !isHeld {
		c.retryRefusedIn(claim.Namespace) // One may have an affinity to it.
	}
	return c.fleet.members[next.name], nil
}

func (c *Controller) decide(ctx context.Context, wanted *claim, pods []corev1.Pod, isHeld bool) (*balancer, error) {
	pool := &v1alpha1.LoadBalancerPool{}
	if err := c.cache.Get(ctx, client.ObjectKey{Name: wanted.Pool}, pool); apierrors.IsNotFound(err) {
		return nil, &refusal{"NoPool", fmt.Sprintf("the host has no LoadBalancerPool %q", wanted.Pool)}
	} else if err != nil {
		return nil, err
	}
	if pool.Spec.NamespaceSelector != nil && !isHeld {
		namespace := &corev1.Namespace{}
		if err := c.live.Get(ctx, client.ObjectKey{Name: wanted.Namespace}, namespace); err != nil {
			return nil, err
		}
		if selector, err := metav1.LabelSelectorAsSelector(pool.Spec.NamespaceSelector); err != nil || !selector.Matches(labels.Set(namespace.Labels)) {
			return nil, &refusal{"NotAllowed", fmt.Sprintf("the namespaceSelector of the pool %s does not select this namespace", pool.Name)}
		}
	}
	if providerOf(pool.Spec.Provider).toPods && len(pods) > 0 {
		// Such a provider takes a port's target from the Service, and wants a number.
		first := slices.MinFunc(pods, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
		for i, port := range wanted.Ports {
			if target := targetOf(&first, port); port.TargetPort.Type == intstr.String && target != 0 {
				wanted.Ports[i].Name, wanted.Ports[i].TargetPort = portKey(port), intstr.FromInt32(target)
			}
		}
	}
	return placement{
		claim: wanted, pool: pool, balancers: c.fleet.balancers(), now: c.clock.Now(),
		taken: func(name string) bool { return c.fleet.members[name].service != nil },
		lookup: func(name ref) *claim {
			other, _ := c.lookup(ctx, name) // A synced cache fails only once it has stopped.
			return other
		},
	}.schedule()
}

// retryRefused and retryRefusedIn are called with the fleet's lock held.
func (c *Controller) retryRefused() {
	for name := range c.refused {
		c.queue.Add(name)
	}
}

func (c *Controller) retryRefusedIn(namespace string) {
	for name := range c.refused {
		if name.Namespace == namespace {
			c.queue.AddAfter(name, time.Second)
		}
	}
}

// tend keeps a balancer as its pool says, and removes it once it has stood empty.
func (c *Controller) tend(ctx context.Context, name string) (recheck time.Duration, _ error) {
	if err := c.fleet.lock(ctx); err != nil {
		return 0, err
	}
	defer c.fleet.mu.Unlock()
	m, ok := c.fleet.members[name]
	if !ok || m.service.DeletionTimestamp != nil {
		return 0, nil
	}
	b, pool := *m.balancer, &v1alpha1.LoadBalancerPool{}
	if err := c.cache.Get(ctx, client.ObjectKey{Name: b.pool}, pool); err == nil {
		b.Spec.Annotations, b.Spec.RemoveEmptyAfter = pool.Spec.Annotations, pool.Spec.RemoveEmptyAfter
	}
	if len(b.Claims) == 0 {
		if recheck = ptr.Deref(b.Spec.RemoveEmptyAfter, metav1.Duration{}).Duration - c.clock.Since(b.Changed.Time); recheck <= 0 {
			c.fleet.members = nil
			defer c.retryRefused()
			return 0, client.IgnoreNotFound(c.live.Delete(ctx, m.service, client.Preconditions{UID: &m.service.UID, ResourceVersion: &m.service.ResourceVersion}))
		}
	}
	return recheck, c.fleet.write(ctx, &b)
}

// sweep brings a claim back to slices that have changed, and removes those of one that is gone.
func (c *Controller) sweep(ctx context.Context, claim types.UID) error {
	if err := c.fleet.lock(ctx); err != nil {
		return err
	}
	var owner *ref
	for _, b := range c.fleet.balancers() {
		if i := slices.IndexFunc(b.Claims, func(a allocation) bool { return a.UID == claim }); i >= 0 {
			owner = &b.Claims[i].ref
		}
	}
	if c.fleet.mu.Unlock(); owner != nil {
		c.queue.Add(*owner)
		return nil
	}
	return c.writeSlices(ctx, claim, nil)
}
