package controlplane

import (
	"context"
	"maps"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	genericserver "k8s.io/apiserver/pkg/server"
	serverstorage "k8s.io/apiserver/pkg/server/storage"
	"k8s.io/client-go/kubernetes"
	admissionrest "k8s.io/kubernetes/pkg/registry/admissionregistration/rest"
	authenticationrest "k8s.io/kubernetes/pkg/registry/authentication/rest"
	"k8s.io/kubernetes/pkg/registry/authentication/tokenreview"
	podstore "k8s.io/kubernetes/pkg/registry/core/pod/storage"
)

// A few of upstream's resources call a client, a getter or a connection pool with
// no context. The shared handlers pass those calls to an instance that is the
// tenant's own.

func (c *Cluster) newOwnStorage() (map[string]rest.Storage, error) {
	pods, err := c.shared.podStorage(c.client, c.proxyTransport)
	if err != nil {
		return nil, err
	}
	slices, err := c.endpointSlices()
	if err != nil {
		return nil, err
	}
	_, _, serviceProxy, err := c.shared.serviceStorage(slices, pods.Pod, c.proxyTransport)
	if err != nil {
		return nil, err
	}
	admission, err := c.shared.admissionProvider(c.client).NewRESTStorage(c.shared.config.MergedResourceConfig, c.shared.storage)
	if err != nil {
		return nil, err
	}
	own := map[string]rest.Storage{"pods/eviction": pods.Eviction, "pods/proxy": pods.Proxy, "services/proxy": serviceProxy}
	maps.Copy(own, admission.VersionedResourcesStorageMap["v1"])
	return own, nil
}

func ownStorage[T any](ctx context.Context, resource string) (storage T, err error) {
	c, err := clusterFrom(ctx)
	if err != nil {
		return storage, err
	}
	own, err := c.ownStorage()
	if err != nil {
		return storage, err
	}
	return own[resource].(T), nil
}

func (s *Shared) podStorage(client kubernetes.Interface, proxy http.RoundTripper) (podstore.PodStorage, error) {
	return podstore.NewStorage(s.storage, noKubelet{}, proxy, client.PolicyV1(), s.config.Authorization.Authorizer)
}

func (s *Shared) admissionProvider(client kubernetes.Interface) admissionrest.RESTStorageProvider {
	return admissionrest.RESTStorageProvider{Authorizer: s.config.Authorization.Authorizer, DiscoveryClient: client.Discovery()}
}

// eviction reads the tenant's disruption budgets.
type eviction struct{ *podstore.EvictionREST }

func (eviction) Create(ctx context.Context, name string, object runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	own, err := ownStorage[rest.NamedCreater](ctx, "pods/eviction")
	if err != nil {
		return nil, err
	}
	return own.Create(ctx, name, object, validate, options)
}

type connecter interface {
	rest.Storage
	rest.Connecter
}

// ownConnecter proxies through the tenant's dialer and connection pool.
type ownConnecter struct {
	connecter
	resource string
}

func (o ownConnecter) Connect(ctx context.Context, id string, options runtime.Object, responder rest.Responder) (http.Handler, error) {
	own, err := ownStorage[rest.Connecter](ctx, o.resource)
	if err != nil {
		return nil, err
	}
	return own.Connect(ctx, id, options, responder)
}

// authenticationGroup reviews tokens with the tenant's authenticator.
type authenticationGroup struct {
	authenticationrest.RESTStorageProvider
}

func (g authenticationGroup) NewRESTStorage(enabled serverstorage.APIResourceConfigSource, options generic.RESTOptionsGetter) (genericserver.APIGroupInfo, error) {
	info, err := g.RESTStorageProvider.NewRESTStorage(enabled, options)
	if err == nil {
		info.VersionedResourcesStorageMap["v1"]["tokenreviews"] = tokenReview{&tokenreview.REST{}, g.APIAudiences}
	}
	return info, err
}

type tokenReview struct {
	*tokenreview.REST
	audiences []string
}

func (r tokenReview) Create(ctx context.Context, object runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	a, err := authFrom(ctx)
	if err != nil {
		return nil, err
	}
	authn := a.authenticator
	if hasPodOrigin(ctx) { // Upstream authenticates a request of its own, without ctx.
		authn = authenticator.RequestFunc(func(review *http.Request) (*authenticator.Response, bool, error) {
			return a.authenticator.AuthenticateRequest(review.WithContext(WithPodOrigin(review.Context())))
		})
	}
	return tokenreview.NewREST(authn, r.audiences).Create(ctx, object, validate, options)
}

// admissionGroup resolves a policy's paramKind among the tenant's own resources.
type admissionGroup struct {
	admissionrest.RESTStorageProvider
}

func (g admissionGroup) NewRESTStorage(enabled serverstorage.APIResourceConfigSource, options generic.RESTOptionsGetter) (genericserver.APIGroupInfo, error) {
	info, err := g.RESTStorageProvider.NewRESTStorage(enabled, options)
	if err != nil {
		return info, err
	}
	storage := info.VersionedResourcesStorageMap["v1"]
	for _, resource := range []string{
		"validatingadmissionpolicies", "validatingadmissionpolicybindings",
		"mutatingadmissionpolicies", "mutatingadmissionpolicybindings",
	} {
		storage[resource] = ownWrites{storage[resource].(policyStorage), resource}
	}
	return info, nil
}

type policyStorage interface {
	rest.StandardStorage
	rest.Scoper
	rest.CategoriesProvider
	rest.SingularNameProvider
	rest.ResetFieldsStrategy
	rest.StorageVersionProvider
}

type ownWrites struct {
	policyStorage
	resource string
}

func (o ownWrites) Create(ctx context.Context, object runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	own, err := ownStorage[rest.Creater](ctx, o.resource)
	if err != nil {
		return nil, err
	}
	return own.Create(ctx, object, validate, options)
}

func (o ownWrites) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validateUpdate rest.ValidateObjectUpdateFunc, allowCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	own, err := ownStorage[rest.Updater](ctx, o.resource)
	if err != nil {
		return nil, false, err
	}
	return own.Update(ctx, name, update, validateCreate, validateUpdate, allowCreate, options)
}
