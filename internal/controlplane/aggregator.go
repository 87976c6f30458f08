package controlplane

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/proxy"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/request"
	proxyutil "k8s.io/apiserver/pkg/util/proxy"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
	registrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	aggregatorserver "k8s.io/kube-aggregator/pkg/apiserver"
	"k8s.io/kube-aggregator/pkg/client/clientset_generated/clientset"
	aggregatorinformers "k8s.io/kube-aggregator/pkg/client/informers/externalversions"
	local "k8s.io/kube-aggregator/pkg/controllers/status/local"
	"k8s.io/kube-aggregator/pkg/controllers/status/metrics"
	"k8s.io/kube-aggregator/pkg/controllers/status/remote"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/sublet-dev/sublet/internal/pki"
)

const frontProxyUser = "front-proxy-client"

// aggregator runs upstream's APIService controllers for one tenant. Upstream's
// whole aggregator server would keep its own copy of the built-in OpenAPI, and
// reads its certificate from a file.
type aggregator struct {
	cluster     *Cluster
	dialer      *transport.DialHolder
	certificate *pki.Renewing
	discovery   aggregatorserver.DiscoveryAggregationController

	mu       sync.RWMutex
	backends map[schema.GroupVersion]*backend
}

func (c *Cluster) startAggregator() (*aggregator, error) {
	a := &aggregator{
		cluster: c,
		dialer:  &transport.DialHolder{Dial: c.dial},
		certificate: pki.NewRenewing(c.config.Clock, func(now time.Time) (pki.Pair, error) {
			return c.config.Identity.FrontProxyCA.Client(frontProxyUser, nil, now)
		}),
		discovery: aggregatorserver.NewDiscoveryManager(c.discovery().WithSource(aggregated.AggregatorSource)),
		backends:  map[schema.GroupVersion]*backend{},
	}
	client, err := clientset.NewForConfig(c.clientConfig)
	if err != nil {
		return nil, err
	}
	factory := aggregatorinformers.NewSharedInformerFactory(client, 0)
	factory.InformerFor(&registrationv1.APIService{}, func(clientset.Interface, time.Duration) cache.SharedIndexInformer { return c.apiServiceInformer() })
	services := factory.Apiregistration().V1().APIServices()

	registered, discovered := make(chan struct{}), make(chan struct{})
	err = c.caches.Construct(func() error {
		unpublished := metrics.New()
		localStatus, localErr := local.New(services, client.ApiregistrationV1(), unpublished)
		remoteStatus, remoteErr := remote.New(services, c.informers.Core().V1().Services(), c.informers.Discovery().V1().EndpointSlices(),
			client.ApiregistrationV1(), a.dialer, a.proxyCertificate, serviceResolver{c}, unpublished)
		if err := errors.Join(localErr, remoteErr); err != nil {
			return err
		}
		go localStatus.Run(1, c.ctx.Done())
		go remoteStatus.Run(2, c.ctx.Done())
		go aggregatorserver.NewAPIServiceRegistrationController(services, a).Run(c.ctx.Done(), registered)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("starting the aggregator: %w", err)
	}
	select {
	case <-registered:
	case <-c.ctx.Done():
	}
	go a.discovery.Run(c.ctx.Done(), discovered)
	select {
	case <-discovered:
		return a, nil
	case <-c.ctx.Done():
		return nil, errStopping()
	}
}

func (a *aggregator) proxyCertificate() (cert, key []byte) {
	pair, _, err := a.certificate.Current()
	if err != nil {
		klog.FromContext(a.cluster.ctx).Error(err, "Cannot issue the front proxy's certificate")
	}
	return pair.Cert, pair.Key
}

// AddAPIService is called for each new and each changed APIService.
func (a *aggregator) AddAPIService(service *registrationv1.APIService) error {
	version := schema.GroupVersion{Group: service.Spec.Group, Version: service.Spec.Version}
	if service.Spec.Service == nil || a.cluster.shared.builtins.versions[version] {
		a.RemoveAPIService(service.Name)
		return nil
	}
	b := &backend{aggregator: a, service: service}
	a.mu.Lock()
	a.backends[version] = b
	a.mu.Unlock()
	a.discovery.AddAPIService(service, http.HandlerFunc(b.describe))
	return nil
}

// RemoveAPIService is called for each deleted APIService.
func (a *aggregator) RemoveAPIService(name string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if version := helper.APIServiceNameToGroupVersion(name); a.backends[version] != nil {
		delete(a.backends, version)
		a.discovery.RemoveAPIService(name)
	}
}

// backend returns nil if no server is registered for the version, or a is nil.
func (a *aggregator) backend(version schema.GroupVersion) *backend {
	if a == nil {
		return nil
	}
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.backends[version]
}

func (c *Cluster) isAggregated(version schema.GroupVersion) bool {
	_, aggregator, _ := c.extensions() // On failure the cluster stops.
	return aggregator.backend(version) != nil
}

// backend is an API server that runs in the tenant's pods.
type backend struct {
	aggregator *aggregator
	service    *registrationv1.APIService
}

func (b *backend) available() bool {
	return helper.IsAPIServiceConditionTrue(b.service, registrationv1.Available)
}

func (b *backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !b.available() {
		b.Error(w, r, errors.New("service unavailable"))
		return
	}
	b.forward(w, r, func(pool http.RoundTripper) http.RoundTripper { return pool })
}

// describe asks for discovery or OpenAPI, which the server holds in memory.
func (b *backend) describe(w http.ResponseWriter, r *http.Request) {
	r = r.Clone(r.Context())
	r.Header.Del("Accept-Encoding") // The transport then unpacks the reply, before it is measured.
	b.forward(w, r, capReplies)
}

func (b *backend) forward(w http.ResponseWriter, r *http.Request, wrap transport.WrapperFunc) {
	who, ok := request.UserFrom(r.Context())
	if !ok {
		b.Error(w, r, errors.New("the request has no user"))
		return
	}
	target := b.service.Spec.Service
	location, resolveErr := serviceResolver{b.aggregator.cluster}.ResolveEndpoint(target.Namespace, target.Name, *target.Port)
	cert, key := b.aggregator.proxyCertificate()
	// client-go pools connections by dialer and certificate, so by tenant.
	pool, err := transport.New(remote.BuildTransportConfig(b.aggregator.dialer, cert, key, b.service))
	if err := errors.Join(resolveErr, err); err != nil {
		b.Error(w, r, err)
		return
	}
	location.Path, location.RawQuery = r.URL.Path, r.URL.Query().Encode()
	outbound, cancel := proxyutil.NewRequestForProxy(location, r)
	defer cancel()
	transport.SetAuthProxyHeaders(outbound, who.GetName(), who.GetUID(), who.GetGroups(), who.GetExtra())
	handler := proxy.NewUpgradeAwareHandler(location, wrap(pool), true, httpstream.IsUpgradeRequest(r), b)
	handler.RejectForwardingRedirects = true
	handler.ServeHTTP(w, outbound)
}

func (*backend) Error(w http.ResponseWriter, _ *http.Request, err error) {
	http.Error(w, err.Error(), http.StatusServiceUnavailable)
}
