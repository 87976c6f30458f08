package tenant

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/recorder"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/replicas"
	"github.com/sublet-dev/sublet/internal/store"
	"github.com/sublet-dev/sublet/internal/syncer"
	"github.com/sublet-dev/sublet/internal/translate"
)

const (
	parallelism           = 8
	firstRetry, lastRetry = 20 * time.Millisecond, 15 * time.Second
)

// Config is what the reconciler builds tenants from.
type Config struct {
	// Client reads from the cache, and Live from the API server.
	Client, Live client.Client
	Store        *store.Store
	Shared       *controlplane.Shared
	Syncer       *syncer.Syncer
	Gateway      *gateway.Gateway
	Front        *front.Front
	// Address is where pods reach the server. InPod says that it is that of the server's own.
	Address  netip.Addr
	InPod    bool
	Endpoint func() Endpoint
	// Company knows the tokens of the OIDC issuer, if there is one.
	Company authenticator.Token
	// CommonCA signs what the endpoint shows to clients that send no server name.
	CommonCA []byte
	// Resolvers answer for names outside a tenant's cluster.
	Resolvers            []string
	HelperImage          string
	ScratchDir, AuditDir string
	// HostVersion and ServiceRange are the host's.
	HostVersion  string
	ServiceRange netip.Prefix
	DefaultQuota corev1.ResourceList
	Clock        clock.PassiveClock

	// Image runs Dedicated tenants. PullSecrets name Secrets for it, in the server's namespace.
	Image       string
	PullSecrets []string
	// DialPod reaches their pods, which call back at Listening. LinkSecret is what the two know each other by.
	DialPod    func(ctx context.Context, network, address string) (net.Conn, error)
	Listening  string
	LinkSecret func(types.UID) string
	// OwnHosts go into the certificate of a tenant that has an endpoint to itself.
	OwnHosts []string
	// Replica is nil for the only server of a store.
	Replica *replicas.Member
}

// Reconciler runs a cluster for each Tenant.
type Reconciler struct {
	Config
	// life outlasts a reconcile: it is the parent of every tenant's context.
	life      context.Context
	events    recorder.EventRecorder
	ports     *front.Ports
	queue     workqueue.TypedRateLimitingInterface[reconcile.Request]
	perimeter perimeter
	// hostCRDs has those that Gateway tenants may use, by name.
	hostCRDs *utilcache.Expiring
	sources  *sources
	// written has the resourceVersion that each Tenant got with its last status, by name.
	written *utilcache.Expiring
	// enforcement is the NetworkIsolated condition of isolated tenants.
	enforcement atomic.Pointer[metav1.Condition]
	provisioner provisioner

	// crdUID is that of the Tenant CRD when the server started.
	crdUID   types.UID
	rollback Rollback
	// lone says that this is a Dedicated tenant's pod.
	lone bool
	// started is closed once there is a queue, and elected once this replica leads.
	started chan struct{}
	elected <-chan struct{}
	// certificates are those of other replicas' tenants, by a digest of their record.
	certificates *utilcache.LRUExpireCache

	mu        sync.Mutex
	instances map[string]*instance
	// pending has the Tenants that were there at start and have not been tried yet.
	pending map[string]bool
	settled chan struct{}
}

func newReconciler(ctx context.Context, config Config) *Reconciler {
	return &Reconciler{
		Config: config, life: ctx, ports: front.NewPorts(ctx, config.Address, nil), hostCRDs: utilcache.NewExpiring(), written: utilcache.NewExpiring(),
		instances: map[string]*instance{}, pending: map[string]bool{}, started: make(chan struct{}), settled: make(chan struct{}),
	}
}

func controllerOptions() controller.Options {
	return controller.Options{
		MaxConcurrentReconciles: parallelism,
		RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](firstRetry, lastRetry),
		SkipNameValidation:      new(true),
		NeedLeaderElection:      new(false),
	}
}

// Setup adds a reconciler to mgr. Its tenants run until ctx ends.
func Setup(ctx context.Context, mgr manager.Manager, config Config) (*Reconciler, error) {
	r := newReconciler(ctx, config)
	r.events, r.perimeter.services = mgr.GetEventRecorder("sublet"), config.ServiceRange
	if r.Replica != nil {
		if err := r.followReplicas(mgr); err != nil {
			return nil, err
		}
	}
	nodes, nodesErr := mgr.GetCache().GetInformer(ctx, &corev1.Node{})
	surveyErr := r.perimeter.survey(ctx, r.Live, r.Live)
	stockErr := r.takeStock(ctx)
	crdUID, crdErr := r.getCRDUID(ctx)
	r.crdUID = crdUID
	// A new policy has every node go through all of them, which can wait until the tenants are back.
	pause := min(probeRetry, time.Duration(len(r.pending))*100*time.Millisecond)
	if err := errors.Join(nodesErr, surveyErr, stockErr, crdErr,
		mgr.GetCache().IndexField(ctx, &corev1.Namespace{}, tenantIndex, indexByTenant), mgr.GetCache().IndexField(ctx, &corev1.PersistentVolume{}, releasedIndex, indexByReleased),
		mgr.Add(manager.RunnableFunc(r.sweepStore)),
		mgr.GetCache().IndexField(ctx, &corev1.Namespace{}, viewIndex, viewOf), mgr.GetCache().IndexField(ctx, &extensionsv1.CustomResourceDefinition{}, viewIndex, viewOf),
		mgr.Add(Everywhere{func(ctx context.Context) error { return r.watchEnforcement(ctx, pause) }}),
		mgr.Add(Everywhere{func(ctx context.Context) error { return r.watchPerimeter(ctx, nodes) }}),
		mgr.Add(Everywhere{func(ctx context.Context) error { return r.watchPodAddresses(ctx, mgr.GetCache()) }}),
	); err != nil {
		return nil, err
	}
	b := builder.ControllerManagedBy(mgr).
		For(&v1alpha1.Tenant{}, builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}))).
		Watches(&corev1.ResourceQuota{}, handler.EnqueueRequestsFromMapFunc(r.owner), builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
			return !equality.Semantic.DeepEqual(e.ObjectOld.(*corev1.ResourceQuota).Spec, e.ObjectNew.(*corev1.ResourceQuota).Spec)
		}})).
		Watches(&v1alpha1.ClusterResourceQuota{}, handler.EnqueueRequestsFromMapFunc(r.ownerLater)).
		Watches(&corev1.PersistentVolume{}, handler.EnqueueRequestsFromMapFunc(r.findVolumeOwner)).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			r.queue = queue
			for name := range r.pending {
				queue.Add(request(name)) // It may have gone since.
			}
			close(r.started)
			return nil
		})).
		WithOptions(controllerOptions())
	for _, part := range []client.Object{
		&corev1.Namespace{}, &corev1.Service{}, &corev1.Secret{}, &corev1.ServiceAccount{}, &discoveryv1.EndpointSlice{}, &networkingv1.NetworkPolicy{},
		&extensionsv1.CustomResourceDefinition{}, &rbacv1.RoleBinding{}, &rbacv1.ClusterRole{}, &rbacv1.ClusterRoleBinding{},
		&webhookv1.MutatingWebhookConfiguration{}, &webhookv1.ValidatingWebhookConfiguration{},
		&appsv1.StatefulSet{}, &corev1.Pod{}, &corev1.ConfigMap{}, &corev1.PersistentVolumeClaim{}, &rbacv1.Role{},
	} {
		b = b.Watches(part, handler.EnqueueRequestsFromMapFunc(r.owner))
	}
	if err := errors.Join(r.watchSharing(ctx, mgr, b), r.watchProvisioning(ctx, mgr, b)); err != nil {
		return nil, err
	}
	return r, b.Complete(r)
}

func request(name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}
}

// awaitQueue is for events that can come before there is one. It reports false if ctx ends first.
func (r *Reconciler) awaitQueue(ctx context.Context) bool {
	select {
	case <-r.started:
		return true
	case <-ctx.Done():
		return false
	}
}

// ownerLater lets changes of a tenant's usage share a reconcile.
func (r *Reconciler) ownerLater(ctx context.Context, part client.Object) []reconcile.Request {
	if !r.awaitQueue(ctx) {
		return nil
	}
	for _, request := range r.owner(ctx, part) {
		r.queue.AddAfter(request, usageDelay)
	}
	return nil
}

func (r *Reconciler) owner(_ context.Context, part client.Object) []reconcile.Request {
	if part.GetLabels()[v1alpha1.ComponentLabel] == "" {
		return nil
	}
	if part.GetLabels()[v1alpha1.TenantLabel] == "" { // All have it in common.
		r.ReconcileAll()
		return nil
	}
	return []reconcile.Request{request(part.GetLabels()[v1alpha1.TenantLabel])}
}

// ReconcileAll is for a change on the host that bears on every tenant.
func (r *Reconciler) ReconcileAll() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.instances {
		r.queue.Add(request(name))
	}
}

// takeStock keeps existing tenants' ports from those that start before them.
func (r *Reconciler) takeStock(ctx context.Context) error {
	tenants := &v1alpha1.TenantList{}
	if err := r.Live.List(ctx, tenants); err != nil {
		return err
	}
	for _, tenant := range tenants.Items {
		r.pending[tenant.Name] = true
		if r.Replica != nil || r.delegates(&tenant) {
			continue
		}
		if stored, err := readRecord(ctx, r.Store.Space(tenant.UID)); err == nil && stored != nil { // Reconciling reports the error.
			r.ports.Reserve(string(tenant.UID), stored.API.Port, stored.DNS.Port)
		}
	}
	r.tried("")
	return nil
}

// Settled is closed once every Tenant that was there at start has been tried.
func (r *Reconciler) Settled() <-chan struct{} { return r.settled }

func (r *Reconciler) tried(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if delete(r.pending, name); r.pending != nil && len(r.pending) == 0 {
		r.pending = nil
		close(r.settled)
	}
}

// scope is one reconcile of one Tenant.
type scope struct {
	*Reconciler
	tenant *v1alpha1.Tenant
	// subject is the object that has the Tenant's annotations. orders are set in a Dedicated tenant's pod.
	subject  client.Object
	orders   *Orders
	space    *store.Space
	record   *record
	instance *instance
	// recheck is when the Tenant needs another look, even if nothing happens.
	recheck      time.Duration
	hostServices []translate.HostService
	sharing      translate.Sharing
	// conditions are reported beside Ready. One with no status is taken off.
	conditions []metav1.Condition
	asleep     bool
	lastUsed   time.Time
	usage      v1alpha1.QuotaUsage

	// version is what a Dedicated tenant's pod has reported.
	version string
	// These are a Gateway tenant's.
	namespaces []corev1.Namespace
	holdings   gateway.Holdings
}

type phase func(context.Context) error

func (s *scope) phases() []phase {
	first := []phase{s.standStill, s.applyTemplate, s.expire, s.checkSpec, s.waitForOrphans, s.reportRollback, s.loadRecord, s.rotate, s.addFinalizer, s.ensureNamespace, s.openPorts}
	switch {
	case isDoomed(s.tenant):
		return []phase{s.writeTombstones, s.withdrawExports, s.deleteView, s.deleteNamespace, s.revokeControlPlane, s.purge, s.removeFinalizer}
	case isRestoring(s.tenant) && s.isDedicated():
		return []phase{s.applyTemplate, s.checkSpec, s.addFinalizer, s.readyPodForData, s.standStill}
	case s.isGateway():
		return append(append(first, s.gatewayPhases()...), s.provision)
	default:
		return append(first, s.ensureHostObjects, s.findHostServices, s.findSharing, s.ensureNetworkPolicies, s.saveRecord, s.openDoor, s.decideSleep, s.applyPause, s.run, s.reportLostClaims, s.withdrawRevokedGrants, s.ensureKubeconfig, s.provision)
	}
}

func (s *scope) recheckIn(delay time.Duration) {
	if s.recheck == 0 || delay < s.recheck {
		s.recheck = delay
	}
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	defer r.tried(request.Name)
	tenant, err := r.readTenant(ctx, request.NamespacedName)
	if client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	}
	if old := r.running(request.Name); old != nil && (old.uid != tenant.UID || isDoomed(tenant)) {
		r.stop(request.Name)
	}
	if apierrors.IsNotFound(err) {
		if r.Replica != nil {
			r.Replica.Forget(request.Name)
		}
		return r.reconcileAbsent(ctx, request.Name)
	}
	if own, err := r.claim(ctx, tenant); !own || err != nil {
		return reconcile.Result{}, err
	}
	s := &scope{Reconciler: r, tenant: tenant, subject: tenant, space: r.Store.Space(tenant.UID)}
	return s.conclude(ctx, s.runPhases(ctx, s.phases()), s.writeStatus)
}

func (s *scope) runPhases(ctx context.Context, phases []phase) error {
	for _, phase := range phases {
		if err := phase(ctx); err != nil {
			return err
		}
	}
	return nil
}
