package gateway

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/translate"
)

// Config is what all Gateway tenants have in common.
type Config struct {
	Host *rest.Config
	// Client reads from the cache, and Live from the API server.
	Client, Live client.Client
	Shared       *controlplane.Shared
	Quotas       *quota.Webhook
	// ClaimHostNames refuses a tenant the names of Ingresses that others use.
	ClaimHostNames func(tenant string, names []string, dryRun bool) error
	// Reach is how the host calls the Gateway's webhook at a path that ends in last.
	Reach func(last string) webhookv1.WebhookClientConfig
}

// Gateway serves the Gateway tenants of one host.
type Gateway struct {
	Config
	base *url.URL
	// calls may speak HTTP/2, and streams does not, since upgrades need HTTP/1.1.
	calls, streams http.RoundTripper
	scheme         *runtime.Scheme
	codecs         serializer.CodecFactory
	resources      map[schema.GroupResource][]string
	// untended has the host namespaces that need another look.
	untended workqueue.TypedRateLimitingInterface[string]
	// heard says that the host has been seen to call the webhook.
	heard atomic.Bool

	mu sync.RWMutex
	// tenants has the running tenants, by the ID of their view.
	tenants map[string]*Tenant
}

// Setup adds to mgr what looks after Gateway tenants' objects.
func Setup(ctx context.Context, mgr manager.Manager, config Config) (_ *Gateway, err error) {
	g := &Gateway{Config: config, scheme: runtime.NewScheme(), resources: hostedResources(), tenants: map[string]*Tenant{}}
	if err := errors.Join(clientscheme.AddToScheme(g.scheme), extensionsv1.AddToScheme(g.scheme), metav1.AddMetaToScheme(g.scheme), g.connect()); err != nil {
		return nil, err
	}
	g.codecs = serializer.NewCodecFactory(g.scheme)
	return g, g.watchHost(ctx, mgr)
}

func (g *Gateway) connect() error {
	config := rest.CopyConfig(g.Host)
	config.DisableCompression = true
	var errs [3]error
	g.base, _, errs[0] = rest.DefaultServerUrlFor(config)
	g.calls, errs[1] = rest.TransportFor(config)
	config.NextProtos = []string{"http/1.1"}
	g.streams, errs[2] = rest.TransportFor(config)
	return errors.Join(errs[:]...)
}

func (g *Gateway) tenant(id string) *Tenant {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return g.tenants[id]
}

// tenantOf returns nil unless a host namespace is that of a running Gateway tenant.
func (g *Gateway) tenantOf(ctx context.Context, hostNamespace string) *Tenant {
	namespace := &corev1.Namespace{}
	_ = g.Client.Get(ctx, client.ObjectKey{Name: hostNamespace}, namespace, client.UnsafeDisableDeepCopy) // One that is not found has no labels.
	if t := g.tenant(namespace.Labels[translate.ViewLabel]); t != nil && t.state.Load().Owns(namespace) {
		return t
	}
	return nil
}
