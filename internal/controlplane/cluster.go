package controlplane

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/waitgroup"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	clientrest "k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/utils/clock"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane/caches"
	"github.com/sublet-dev/sublet/internal/controlplane/controllers"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/store"
)

// Config describes one tenant's cluster.
type Config struct {
	Space    *store.Space
	Identity pki.Identity
	// Company knows the tokens of the OIDC issuer, if there is one.
	Company authenticator.Token
	// APIAddress and DNSAddress are where the tenant's pods reach them.
	APIAddress, DNSAddress netip.Addr
	// Domain ends the DNS names of the tenant's Services.
	Domain string
	// OwnScheduler runs a scheduler, and what evicts pods from tainted nodes.
	OwnScheduler bool
	// AuditLog takes the audit events, one a write.
	AuditLog io.Writer
	// Called hears of each request of an authenticated user, and of its end.
	Called func(ctx context.Context, user string) (ended func())
	// UsageChanged says that Usage has a new answer.
	UsageChanged func()
	Clock        clock.PassiveClock

	facade *Facade
}

// Cluster is one tenant's Kubernetes. Its function fields build their part on first use.
type Cluster struct {
	entrance
	// ctx is the cluster's life, and carries the cluster.
	ctx         context.Context
	stop        context.CancelCauseFunc
	config      Config
	host        Host
	controllers *controllers.Manager
	quota       *quota.Account
	quotaViews  quotaViews
	writeBudget writeBudget
	lists       *semaphore.Weighted

	space      *store.Space
	storagesMu sync.Mutex
	storages   map[*storageRouter]*tenantStorage
	writes     waitgroup.SafeWaitGroup
	caches     *caches.Set
	informers  informers.SharedInformerFactory

	clientConfig *clientrest.Config
	client       *kubernetes.Clientset
	mapper       meta.ResettableRESTMapper

	// trusted serves the loopback.
	trusted        http.Handler
	auth           func() (*auth, error)
	plugins        pluginSet
	proxyTransport *http.Transport
	ownStorage     func() (map[string]rest.Storage, error)
	discovery      func() aggregated.ResourceManager
	preferred      atomic.Pointer[preferredResources]
	crdServer      func() (*crdServer, error)
	aggregator     func() (*aggregator, error)
}

// Open loads a tenant's cluster, and gives a new one its default objects. The
// cluster lives until ctx ends or it fails; nothing runs in it before Start.
func (s *Shared) Open(ctx context.Context, config Config, spec *v1alpha1.TenantSpec) (_ *Cluster, err error) {
	c := &Cluster{entrance: entrance{shared: s}, config: config, space: config.Space, storages: map[*storageRouter]*tenantStorage{}}
	c.plugins.instances = map[string]func() (admission.Interface, error){}
	c.ctx, c.stop = context.WithCancelCause(withCluster(ctx, c))
	defer func() {
		if err != nil {
			c.stop(err)
		}
	}()
	seeded, err := c.seed()
	if err != nil {
		return nil, fmt.Errorf("writing the default objects: %w", err)
	}
	isUse := func(entry store.Entry) bool { return entry.Revision > seeded && !isQuotaViewKey(entry.Key) }
	if c.caches, err = caches.Open(c.ctx, c.space, isUse, c.stop); err != nil {
		return nil, err
	}
	c.clientConfig = loopbackConfig(loopback{cluster: c, user: user.KubeControllerManager})
	c.clientConfig.UserAgent = "kube-controller-manager"
	if c.client, err = kubernetes.NewForConfig(c.clientConfig); err != nil {
		return nil, err
	}
	c.informers = c.newInformers()
	c.mapper = meta.FirstHitRESTMapper{MultiRESTMapper: meta.MultiRESTMapper{
		s.builtins.mapper, restmapper.NewDeferredDiscoveryRESTMapper(memory.NewMemCacheClient(c.client.Discovery())),
	}}
	c.proxyTransport = c.newProxyTransport()
	c.auth, c.ownStorage = sync.OnceValues(c.newAuth), sync.OnceValues(c.newOwnStorage)
	c.discovery = sync.OnceValue(c.newDiscovery)
	c.crdServer, c.aggregator = essential(c, c.startCRDServer), essential(c, c.startAggregator)
	c.lists = semaphore.NewWeighted(listRoom)
	routed := withHolds(http.HandlerFunc(c.route))
	c.trusted = s.withBasics(routed)
	c.build(config, s.config.Authentication.Authenticator, s.config.Authorization.Authorizer, routed)
	c.quota = quota.NewAccount(c.storedInformer, countsTowardQuota, c.refreshQuotaViews, config.Clock)
	if err := c.Configure(spec); err != nil {
		return nil, err
	}
	if config.facade != nil {
		return c, nil // What a quota counts is elsewhere.
	}
	return c, c.keepQuotaViews()
}

// Configure applies the admin's quota, limits and audit level. Calls must not overlap.
func (c *Cluster) Configure(spec *v1alpha1.TenantSpec) error {
	if !c.configure(spec) || c.config.facade != nil {
		return nil
	}
	defer c.refreshQuotaViews()
	return c.quota.SetLimits(c.ctx, quota.Merge(c.shared.defaultQuota, corev1.ResourceList(spec.Quota), spec.Unlimited...))
}

// essential builds a part once. If that fails the cluster stops, to be started anew.
func essential[T any](c *Cluster, build func() (T, error)) func() (T, error) {
	return sync.OnceValues(func() (T, error) {
		part, err := build()
		if err != nil {
			c.stop(err)
		}
		return part, err
	})
}

// Start runs the controllers that the tenant's objects call for, now and later.
func (c *Cluster) Start(host Host) error {
	c.host = host
	c.quota.CountVolumes(c.listRetainedVolumes)
	metadataClient, err := metadata.NewForConfig(c.clientConfig)
	if err != nil {
		return err
	}
	c.controllers = controllers.NewManager(&controllers.Environment{
		Config:    c.clientConfig,
		Client:    c.client,
		Metadata:  metadataClient,
		Informers: c.informers,
		EveryKind: everyKind{c, metadatainformer.NewSharedInformerFactory(metadataClient, 0)},
		Resources: resources{c.client.Discovery(), c},
		Mapper:    c.mapper,
		Identity:  c.config.Identity,
		Construct: c.caches.Construct,
		Fail:      c.stop,
		GetLimits: func() v1alpha1.Limits { return c.spec.Load().Limits },
	})
	if c.config.OwnScheduler {
		c.controllers.Use(c.ctx, controllers.OwnScheduler)
	}
	keepAddresses := sync.OnceFunc(c.keepAddresses)
	c.caches.OnUse(func(kind caches.Kind) {
		c.controllers.Use(c.ctx, string(kind))
		switch kind {
		case crdKind, apiServiceKind:
			go func() { _, _, _ = c.extensions() }() // A failure stops the cluster.
		case serviceKind, endpointsKind, endpointSliceKind:
			go keepAddresses()
		}
	})
	return nil
}

// Context ends when the cluster stops. Its cause says why.
func (c *Cluster) Context() context.Context { return c.ctx }

// Stop ends the cluster, and returns once it can write no more.
func (c *Cluster) Stop() {
	c.stop(nil)
	c.writes.Wait()
	c.proxyTransport.CloseIdleConnections()
}

// Informers are the tenant's caches. They are synced from the start, and show a
// write by the time that its request returns.
func (c *Cluster) Informers() informers.SharedInformerFactory { return c.informers }

// SyncerConfig makes clients that have all rights, and may write Nodes.
func (c *Cluster) SyncerConfig() *clientrest.Config {
	config := loopbackConfig(loopback{cluster: c, user: "system:sublet", syncer: true})
	config.UserAgent = "sublet"
	return config
}

func errStopping() error { return apierrors.NewServiceUnavailable("the cluster is stopping") }
