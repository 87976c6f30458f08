package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/workqueue"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/controller/certificates/rootcacertpublisher"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/changes"
)

// Two walls take more than admission, since what was right when it was written can cease to be.

// tendDelay lets changes share a look. For endpoints it also lets the host's controller go first.
const policyDelay, tendDelay = 50 * time.Millisecond, time.Second

func (g *Gateway) watchHost(ctx context.Context, mgr manager.Manager) error {
	g.untended = workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](policyDelay, time.Minute))
	tender, err := controller.NewTypedUnmanaged("gateway", controller.TypedOptions[string]{
		Reconciler: reconcile.TypedFunc[string](g.tend), MaxConcurrentReconciles: 2, SkipNameValidation: new(true), Logger: mgr.GetLogger(),
		NewQueue: func(string, workqueue.TypedRateLimiter[string]) workqueue.TypedRateLimitingInterface[string] {
			return g.untended
		},
	})
	if err != nil {
		return err
	}
	for _, kind := range []client.Object{&corev1.Pod{}, &corev1.Service{}, &discoveryv1.EndpointSlice{}, &networkingv1.NetworkPolicy{}, &networkingv1.Ingress{}} {
		informer, err := mgr.GetCache().GetInformer(ctx, kind)
		if err == nil {
			_, err = informer.AddEventHandler(changes.Handler(func(before, after client.Object) { g.changed(ctx, before, after) }))
		}
		if err != nil {
			return fmt.Errorf("watching %T on the host: %w", kind, err)
		}
	}
	return mgr.Add(manager.RunnableFunc(tender.Start))
}

func (g *Gateway) changed(ctx context.Context, before, after client.Object) {
	object := cmp.Or(after, before)
	t := g.tenantOf(ctx, object.GetNamespace())
	if t == nil {
		return
	}
	switch object := object.(type) {
	case *networkingv1.NetworkPolicy:
		g.untended.AddAfter(object.Namespace, policyDelay)
	case *corev1.Pod:
		if before == nil || after == nil || podutil.IsPodTerminal(object) || !slices.Equal(before.(*corev1.Pod).Status.PodIPs, object.Status.PodIPs) {
			g.untended.AddAfter(object.Namespace, tendDelay)
		}
	case *networkingv1.Ingress:
		g.untended.AddAfter(object.Namespace, policyDelay)
	case *corev1.Service:
		g.untended.AddAfter(object.Namespace, tendDelay)
		t.learn(object, after != nil)
	default:
		t.learn(object, after != nil)
	}
}

func (g *Gateway) tend(ctx context.Context, namespace string) (reconcile.Result, error) {
	t := g.tenantOf(ctx, namespace)
	if t == nil {
		return reconcile.Result{}, nil
	}
	return reconcile.Result{}, errors.Join(t.reconcileNetwork(ctx, namespace), t.pruneEndpoints(ctx, namespace), t.publishCA(ctx, namespace), t.applyGrants(ctx, namespace))
}

// publishCA follows a rotation. The webhook has labelled the ConfigMap, so it is in the cache, and mends it on any write.
func (t *Tenant) publishCA(ctx context.Context, namespace string) error {
	published := &corev1.ConfigMap{}
	err := t.Client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: rootcacertpublisher.RootCACertConfigMapName}, published)
	if err == nil && published.Data["ca.crt"] != string(t.ca) {
		err = t.Client.Update(ctx, published)
	}
	return client.IgnoreNotFound(err)
}

// strangers returns what tells whether an endpoint is outside a namespace's pods and the ranges that the admin has opened.
func (t *Tenant) strangers(ctx context.Context, from client.Reader, namespace string) (func(discoveryv1.Endpoint) bool, error) {
	pods, own := &corev1.PodList{}, sets.New[string]()
	err := from.List(ctx, pods, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	for _, pod := range pods.Items {
		for _, ip := range pod.Status.PodIPs {
			if !podutil.IsPodTerminal(&pod) {
				own.Insert(ip.IP)
			}
		}
	}
	return func(endpoint discoveryv1.Endpoint) bool {
		return slices.ContainsFunc(endpoint.Addresses, func(text string) bool {
			address, _ := netip.ParseAddr(text) // What is no address is in no range.
			return !own.Has(text) && !t.state.Load().Opens(address)
		})
	}, err
}

// pruneEndpoints removes the addresses that pods have given up, which may go to another tenant's.
func (t *Tenant) pruneEndpoints(ctx context.Context, namespace string) error {
	list := &discoveryv1.EndpointSliceList{}
	err := t.Client.List(ctx, list, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	suspects := slices.DeleteFunc(list.Items, func(slice discoveryv1.EndpointSlice) bool { return isSublets(&slice) })
	// The cache may be behind a new pod, so the host has the last word.
	var isStranger func(discoveryv1.Endpoint) bool
	for _, from := range []client.Reader{t.Client, t.Live} {
		if err != nil || len(suspects) == 0 {
			return err
		}
		isStranger, err = t.strangers(ctx, from, namespace)
		suspects = slices.DeleteFunc(suspects, func(slice discoveryv1.EndpointSlice) bool { return !slices.ContainsFunc(slice.Endpoints, isStranger) })
	}
	for _, slice := range suspects {
		if pruned := slice.DeepCopy(); err == nil {
			pruned.Endpoints = slices.DeleteFunc(pruned.Endpoints, isStranger)
			err = client.IgnoreNotFound(t.Client.Update(ctx, pruned))
		}
	}
	return err
}

// isSublets is for the objects that Sublet keeps in a tenant's namespaces.
func isSublets(object metav1.Object) bool { return object.GetLabels()[v1alpha1.ComponentLabel] != "" }
