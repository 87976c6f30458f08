package controlplane

import (
	"context"
	"sync"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	extensionsserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	genericserver "k8s.io/apiserver/pkg/server"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	aggregatorscheme "k8s.io/kube-aggregator/pkg/apiserver/scheme"
	"k8s.io/kubernetes/pkg/kubeapiserver"

	"github.com/sublet-dev/sublet/internal/controlplane/caches"
)

// An object's key is KIND/[NAMESPACE/]NAME. This is a stored format. Custom
// resources lie apart, because a CRD may take a built-in resource's name.

func builtinKind(resource schema.GroupResource) caches.Kind {
	return caches.Kind("builtin/" + resource.String())
}

func customKind(resource schema.GroupResource) caches.Kind {
	return caches.Kind("custom/" + resource.String())
}

// builtinStorage gives each built-in resource a storage that follows the request's tenant.
type builtinStorage struct {
	factory serverstorage.StorageFactory

	mu      sync.Mutex
	routers map[caches.Kind]*storageRouter
}

func newBuiltinStorage(config *genericserver.Config) (*builtinStorage, error) {
	etcd := serveroptions.NewEtcdOptions(storagebackend.NewDefaultConfig("", nil))
	etcd.DefaultStorageMediaType = runtime.ContentTypeProtobuf
	factoryConfig := kubeapiserver.NewStorageFactoryConfigEffectiveVersion(config.EffectiveVersion)
	factoryConfig.APIResourceConfig = config.MergedResourceConfig
	factory, err := factoryConfig.Complete(etcd).New()
	return &builtinStorage{factory: factory, routers: map[caches.Kind]*storageRouter{}}, err
}

func (b *builtinStorage) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	config, err := b.encoding(resource, example)
	return restOptions(builtinKind(resource), config, b.router), err
}

func (b *builtinStorage) encoding(resource schema.GroupResource, example runtime.Object) (*storagebackend.ConfigForResource, error) {
	var config storagebackend.Config
	switch resource.Group {
	case extensionsv1.GroupName:
		config.Codec, config.EncodeVersioner = extensionsserver.Codecs.LegacyCodec(extensionsv1.SchemeGroupVersion), extensionsv1.SchemeGroupVersion
	case registrationv1.GroupName:
		config.Codec, config.EncodeVersioner = aggregatorscheme.Codecs.LegacyCodec(registrationv1.SchemeGroupVersion), registrationv1.SchemeGroupVersion
	default:
		return b.factory.NewConfig(resource, example)
	}
	return config.ForResource(resource), nil
}

// router returns the same storage each time that a resource is built.
func (b *builtinStorage) router(r *storageRouter) (*storageRouter, factory.DestroyFunc) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.routers[r.kind] == nil {
		b.routers[r.kind] = r
	}
	return b.routers[r.kind], func() {}
}

func (b *builtinStorage) codec(kind caches.Kind) runtime.Codec {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.routers[kind].config.Codec
}

// customStorage stores one tenant's custom resources. It ignores the context's
// tenant, which the CRD finalizer does not have.
type customStorage struct{ cluster *Cluster }

func (c customStorage) GetRESTOptions(resource schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
	config := storagebackend.Config{Codec: unstructured.UnstructuredJSONScheme}
	return restOptions(customKind(resource), config.ForResource(resource), func(r *storageRouter) (*storageRouter, factory.DestroyFunc) {
		// Upstream destroys the storage when its CRD changes, and expects that to end its watches.
		life, destroy := context.WithCancel(c.cluster.ctx)
		r.only = sync.OnceValues(func() (*tenantStorage, error) { return r.open(life, c.cluster) })
		return r, factory.DestroyFunc(destroy)
	}), nil
}

func restOptions(kind caches.Kind, config *storagebackend.ConfigForResource, finish func(*storageRouter) (*storageRouter, factory.DestroyFunc)) generic.RESTOptions {
	return generic.RESTOptions{
		StorageConfig:           config,
		ResourcePrefix:          "/" + string(kind),
		EnableGarbageCollection: true,
		DeleteCollectionWorkers: 8,
		Decorator: func(config *storagebackend.ConfigForResource, prefix string, keyOf func(runtime.Object) (string, error), newObject, newList func() runtime.Object,
			attributes storage.AttrFunc, _ storage.IndexerFuncs, _ *cache.Indexers,
		) (storage.Interface, factory.DestroyFunc, error) {
			router, destroy := finish(&storageRouter{kind: kind, config: config, cache: cacher.Config{
				Versioner: storage.APIObjectVersioner{}, GroupResource: config.GroupResource, EventsHistoryWindow: cacher.DefaultEventFreshDuration,
				ResourcePrefix: prefix, KeyFunc: keyOf, GetAttrsFunc: attributes, NewFunc: newObject, NewListFunc: newList, Codec: config.Codec,
			}})
			return router, destroy, nil
		},
	}
}
