package gateway

import (
	"context"
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// names are the host's cached objects that DNS answers from, under the tenant's names.
type names struct {
	// mu orders reading the host's cache and writing these.
	mu               *sync.Mutex
	namespaces       cache.Store
	services, slices cache.Indexer
}

func newNames() names {
	indexer := func() cache.Indexer { return cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{}) }
	return names{mu: &sync.Mutex{}, namespaces: indexer(), services: indexer(), slices: indexer()}
}

// learnNames reads all of a namespace. After that, learn keeps up with it.
func (t *Tenant) learnNames(ctx context.Context, namespace string) error {
	t.names.mu.Lock()
	defer t.names.mu.Unlock()
	in, services, slices := client.InNamespace(t.state.Load().View.HostNamespace(namespace)), &corev1.ServiceList{}, &discoveryv1.EndpointSliceList{}
	err := errors.Join(t.Client.List(ctx, services, in, client.UnsafeDisableDeepCopy), t.Client.List(ctx, slices, in, client.UnsafeDisableDeepCopy),
		t.names.namespaces.Add(&metav1.ObjectMeta{Name: namespace}))
	for _, service := range services.Items {
		err = errors.Join(err, t.names.set(namespace, &service, true))
	}
	for _, slice := range slices.Items {
		err = errors.Join(err, t.names.set(namespace, &slice, true))
	}
	return err
}

// learn hears of a change to a Service or an EndpointSlice.
func (t *Tenant) learn(host client.Object, exists bool) {
	t.names.mu.Lock()
	defer t.names.mu.Unlock()
	if s := t.state.Load(); s.has(s.View.Namespace(host.GetNamespace())) {
		_ = t.names.set(s.View.Namespace(host.GetNamespace()), host, exists) // It fails only for an object with no name.
	}
}

// set shares all but the top level with the host's cache.
func (n names) set(namespace string, host client.Object, exists bool) error {
	var own client.Object
	store := n.slices
	switch host := host.(type) {
	case *corev1.Service:
		service := *host
		service.Spec.ExternalName = translate.ExternalName(host.Spec.ExternalName)
		own, store = &service, n.services
	case *discoveryv1.EndpointSlice:
		own = new(*host)
	}
	if own.SetNamespace(namespace); !exists {
		return store.Delete(own)
	}
	return store.Update(own)
}

func (n names) forget(namespace string) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	err := n.namespaces.Delete(&metav1.ObjectMeta{Name: namespace})
	for _, store := range []cache.Store{n.services, n.slices} {
		for _, item := range store.List() {
			if item.(client.Object).GetNamespace() == namespace {
				err = errors.Join(err, store.Delete(item))
			}
		}
	}
	return err
}
