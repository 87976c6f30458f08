package syncer

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// checkBackends rejects an Ingress or route in namespace if one of its Services has a restriction that the host would not get.
func (t *Tenant) checkBackends(namespace string, serviceNames []string) error {
	for _, name := range serviceNames {
		service := lookup[*corev1.Service](t.core.Services().Informer(), cache.NewObjectName(namespace, name))
		if service == nil {
			continue
		}
		if err := t.translator().CheckBackend(service); err != nil {
			return err
		}
	}
	return nil
}

// watchBackends syncs the Ingresses or routes of informer when the annotations of one of their Services change.
func watchBackends[T object](t *Tenant, informer cache.SharedIndexInformer, frontends kind, listServices func(T) []string) {
	getAnnotations := func(service client.Object) map[string]string {
		if service == nil {
			return nil
		}
		return service.GetAnnotations()
	}
	t.watch(t.core.Services().Informer(), func(before, after client.Object) {
		if maps.Equal(getAnnotations(before), getAnnotations(after)) {
			return
		}
		service := either(after, before)
		for _, item := range informer.GetStore().List() {
			if frontend := item.(T); frontend.GetNamespace() == service.GetNamespace() && slices.Contains(listServices(frontend), service.GetName()) {
				t.queue.add(frontends, cache.MetaObjectToName(frontend))
			}
		}
	})
}
