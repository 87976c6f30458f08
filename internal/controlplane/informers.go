package controlplane

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/tools/cache"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kubernetes/pkg/api/legacyscheme"

	"github.com/sublet-dev/sublet/internal/controlplane/caches"
)

const (
	crdKind        caches.Kind = "builtin/customresourcedefinitions.apiextensions.k8s.io"
	apiServiceKind caches.Kind = "builtin/apiservices.apiregistration.k8s.io"
)

// newInformers returns upstream's factory with the tenant's caches in place of
// its informers, so that they need no starting.
func (c *Cluster) newInformers() informers.SharedInformerFactory {
	factory := informers.NewSharedInformerFactory(c.client, 0)
	for _, cached := range c.shared.builtins.cached {
		factory.InformerFor(cached.example, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			kind, decode := builtinKind(cached.resource.GroupResource()), builtinDecoder(cached.resource.GroupVersion())
			if kind == quotaKind {
				decode = blankQuotaView(decode)
			}
			return c.caches.Informer(kind, decode)
		})
	}
	return factory
}

func builtinDecoder(version schema.GroupVersion) caches.Decoder {
	return func(value []byte) (runtime.Object, error) {
		object, stored, err := legacyscheme.Codecs.UniversalDeserializer().Decode(value, nil, nil)
		if err != nil {
			return nil, err
		}
		legacyscheme.Scheme.Default(object)
		if stored.GroupVersion() != version {
			for _, step := range []runtime.GroupVersioner{runtime.InternalGroupVersioner, version} {
				if object, err = legacyscheme.Scheme.UnsafeConvertToVersion(object, step); err != nil {
					return nil, err
				}
			}
		}
		object.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		return object, nil
	}
}

// decodeJSON reads stored bytes as they are, so it never calls a conversion webhook.
func decodeJSON[T any, P interface {
	*T
	runtime.Object
}](value []byte) (runtime.Object, error) {
	object := P(new(T))
	return object, json.Unmarshal(value, object)
}

func (c *Cluster) apiServiceInformer() cache.SharedIndexInformer {
	return c.caches.Informer(apiServiceKind, decodeJSON[registrationv1.APIService])
}

func (c *Cluster) metadataInformer(kind caches.Kind) cache.SharedIndexInformer {
	return c.caches.Informer(kind, decodeJSON[metav1.PartialObjectMetadata])
}

// storedInformer has the objects that the tenant's store holds of any resource, served yet or not.
func (c *Cluster) storedInformer(resource schema.GroupResource) cache.SharedIndexInformer {
	if resource == (schema.GroupResource{Group: "events.k8s.io", Resource: "events"}) {
		resource.Group = ""
	}
	switch builtinKind(resource) {
	case crdKind:
		return c.metadataInformer(crdKind)
	case apiServiceKind:
		return c.apiServiceInformer()
	}
	for _, cached := range c.shared.builtins.cached {
		if cached.resource.GroupResource() == resource {
			return c.informers.InformerFor(cached.example, nil)
		}
	}
	return c.metadataInformer(customKind(resource))
}

// everyKind gives the garbage collector and the quota controller an informer for
// any resource. Only aggregated APIs, which have a store of their own, need a watch.
type everyKind struct {
	cluster    *Cluster
	aggregated metadatainformer.SharedInformerFactory
}

func (e everyKind) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	c, name := e.cluster, resource.GroupResource()
	if !c.shared.builtins.versions[resource.GroupVersion()] {
		if c.isAggregated(resource.GroupVersion()) {
			return e.aggregated.ForResource(resource), nil
		}
		return genericInformer{c.metadataInformer(customKind(name)), name}, nil
	}
	switch builtinKind(name) {
	case crdKind:
		return genericInformer{c.metadataInformer(crdKind), name}, nil
	case apiServiceKind:
		return genericInformer{c.apiServiceInformer(), name}, nil
	default:
		return c.informers.ForResource(resource)
	}
}

func (e everyKind) Start(stop <-chan struct{}) {
	e.cluster.informers.Start(stop)
	e.aggregated.Start(stop)
}

type genericInformer struct {
	informer cache.SharedIndexInformer
	resource schema.GroupResource
}

func (g genericInformer) Informer() cache.SharedIndexInformer { return g.informer }

func (g genericInformer) Lister() cache.GenericLister {
	return cache.NewGenericLister(g.informer.GetIndexer(), g.resource)
}
