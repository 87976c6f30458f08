package syncer

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	corev1informers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/changes"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// Tenant syncs one tenant, and is the Host of its control plane.
type Tenant struct {
	*Syncer
	// host is the Syncer's, with the tenant's hooks before its writes.
	host      Host
	uid       types.UID
	namespace string
	settings  atomic.Pointer[translate.Tenant]

	cluster   *controlplane.Cluster
	informers informers.SharedInformerFactory
	core      corev1informers.Interface
	client    func() kubernetes.Interface
	dynamic   func() dynamic.Interface
	queue     *queue
	pace      *rate.Limiter
	// verdicts has the kinds of pod that the host has just accepted.
	verdicts *utilcache.Expiring
	locks    locks

	// mirrors has the kinds that a host object can be a copy of, and needs those that a pod can name.
	mirrors     map[reflect.Type][]copier
	needs       map[translate.Kind]kind
	tokens      *mirror[*corev1.Secret]
	credentials *credentials
	services    *mirror[*corev1.Service]
	slices      kind
	classes     classes
	// watches are replayed when the admin changes the Tenant.
	watches []watch
	indexes []index
	shared  atomic.Pointer[shared]
	// lastSeen has deleted host pods whose final status is yet to be copied, by tenant name.
	lastSeen sync.Map
}

type watch struct {
	informer cache.SharedIndexInformer
	changed  func(before, after client.Object)
}

type index struct {
	informer cache.SharedIndexInformer
	name     string
	keys     cache.IndexFunc
}

// Attach watches a tenant's cluster for as long as it lives.
func (s *Syncer) Attach(settings *translate.Tenant, cluster *controlplane.Cluster) (*Tenant, error) {
	pace := rate.NewLimiter(settings.WriteRate())
	ctx := withPace(cluster.Context(), pace)
	t := &Tenant{
		Syncer: s, uid: settings.UID, namespace: settings.HostNamespace,
		cluster: cluster, informers: cluster.Informers(), core: cluster.Informers().Core().V1(),
		client:  sync.OnceValue(func() kubernetes.Interface { return kubernetes.NewForConfigOrDie(cluster.SyncerConfig()) }),
		dynamic: sync.OnceValue(func() dynamic.Interface { return dynamic.NewForConfigOrDie(cluster.SyncerConfig()) }),
		queue:   newQueue(ctx), pace: pace, verdicts: utilcache.NewExpiring(),
		mirrors: map[reflect.Type][]copier{}, needs: map[translate.Kind]kind{},
	}
	t.settings.Store(settings)
	t.host = s.host
	t.host.Client, t.host.Live = hookedClient{s.host.Client, t}, hookedClient{s.host.Live, t}
	t.addNodes()
	t.addClasses()
	if settings.IsGateway() {
		t.namespace = gatewayOwner(settings.Name)
	} else if err := t.addCopiedKinds(); err != nil {
		return nil, err
	}
	if err := t.watchAll(ctx); err != nil {
		return nil, err
	}
	return t, t.share(translate.Sharing{})
}

func (t *Tenant) addCopiedKinds() error {
	for _, add := range []func(){
		t.addPods, t.addConfig, t.addTokens, t.addCredentials, t.addDevices,
		t.addServices, t.addEndpoints, t.addIngresses, t.addNetworkPolicies, t.addClaims, t.addVolumes, t.addBudgets,
	} {
		add()
	}
	t.queue.add(withdrawnSync{t}, cache.ObjectName{})
	settings := t.translator()
	for _, granted := range []struct {
		is  bool
		add func(*hostAPI)
	}{
		{len(settings.Spec.Classes.Snapshot) > 0, t.addSnapshots},
		{len(settings.Spec.Classes.Gateway) > 0, t.addGateways},
		{settings.Spec.Network.SharedLoadBalancers != nil, t.addSharedLoadBalancers},
	} {
		if granted.is {
			api, err := t.newHostAPI(t.cluster.Context())
			if err != nil {
				return err
			}
			granted.add(api)
			t.queue.add(api, cache.ObjectName{})
		}
	}
	return nil
}

func (t *Tenant) watchAll(ctx context.Context) (err error) {
	s := t.Syncer
	for _, index := range t.indexes {
		err = errors.Join(err, index.informer.AddIndexers(cache.Indexers{index.name: index.keys}))
	}
	for _, w := range t.watches {
		_, watchErr := w.informer.AddEventHandler(changes.Handler(w.changed))
		err = errors.Join(err, watchErr)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.tenants[t.namespace] = t
	s.mu.Unlock()
	context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.tenants[t.namespace] == t {
			delete(s.tenants, t.namespace)
		}
	})
	return t.reviewHost(ctx)
}

func (t *Tenant) translator() *translate.Tenant { return t.settings.Load() }

// Start begins syncing. The cluster must have been started.
func (t *Tenant) Start(ctx context.Context) {
	// A new tenant's first claim must find its default class. An older tenant may have
	// webhooks that are slow, and the queue tries again whatever fails here.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = t.classes.storage.sync(ctx, cache.ObjectName{}), t.classes.ingress.sync(ctx, cache.ObjectName{})
	if t.translator().IsGateway() {
		t.showHost(ctx)
	}
	t.queue.open()
}

// Configure applies changed settings to everything that the tenant has.
func (t *Tenant) Configure(ctx context.Context, settings *translate.Tenant) error {
	old := t.settings.Swap(settings)
	t.resyncNetwork(old.Network)
	if err := t.share(old.Sharing); err != nil {
		return err
	}
	if equality.Semantic.DeepEqual(old.Spec, settings.Spec) && slices.Equal(old.HostRanges, settings.HostRanges) &&
		equality.Semantic.DeepEqual(old.HostServices, settings.HostServices) {
		return nil
	}
	limit, burst := settings.WriteRate()
	t.pace.SetLimit(limit)
	t.pace.SetBurst(burst)
	t.replay()
	return t.reviewHost(ctx)
}

func (t *Tenant) replay() {
	for _, w := range slices.Concat(t.watches, t.sharedWatches()) {
		for _, item := range w.informer.GetStore().List() {
			w.changed(nil, item.(client.Object))
		}
	}
}

// Wait returns once the syncer of a stopped cluster has made its last call.
func (t *Tenant) Wait() { t.queue.wait() }

func (t *Tenant) watch(informer cache.SharedIndexInformer, changed func(before, after client.Object)) {
	t.watches = append(t.watches, watch{informer, changed})
}

// enqueue makes a handler that syncs the object that has changed.
func (t *Tenant) enqueue(kind kind) func(before, after client.Object) {
	return func(before, after client.Object) { t.queue.add(kind, cache.MetaObjectToName(either(after, before))) }
}

// reviewHost catches up with what happened on the host while the tenant was not looking.
func (t *Tenant) reviewHost(ctx context.Context) error {
	for _, watched := range watchedOnHost() {
		var scope []client.ListOption
		if _, ok := watched.list.(*corev1.PersistentVolumeList); ok {
			scope = append(scope, client.MatchingFields{volumeNamespaceIndex: t.namespace})
		} else if _, isPods := watched.list.(*corev1.PodList); isPods {
			scope = append(scope, t.scope())
		} else if watched.namespaced {
			scope = append(scope, client.InNamespace(t.namespace))
		}
		if err := t.review(ctx, watched.list, scope...); err != nil {
			return err
		}
	}
	return nil
}

// cacheOf is for kinds that are watched. The host's client would read an unstructured one live.
func (t *Tenant) cacheOf(object runtime.Object) client.Reader {
	if _, isCustom := object.(runtime.Unstructured); isCustom {
		return t.host.Cache
	}
	return t.host.Client
}

func (t *Tenant) review(ctx context.Context, list client.ObjectList, scope ...client.ListOption) error {
	if err := t.cacheOf(list).List(ctx, list, append(scope, client.UnsafeDisableDeepCopy)...); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error {
		if object := item.(client.Object); object.GetNamespace() == "" || ownerOf(object) == t.namespace {
			t.hostChanged(nil, object)
		}
		return nil
	})
}

func (t *Tenant) hostChanged(before, after client.Object) {
	object := either(after, before)
	switch object := object.(type) {
	case *corev1.Event:
		if after != nil {
			t.queue.add(eventSync{t}, cache.MetaObjectToName(object))
		}
	case *unstructured.Unstructured:
		if kind := t.syncedKind(object.GroupVersionKind().GroupKind()); kind != nil && kind.mirror.isCopy(translate.Origin(object), object) {
			t.queue.add(kind.mirror, translate.Origin(object))
		}
	case *corev1.Node:
		t.hostNodeChanged(object)
	case *corev1.PersistentVolume:
		t.queue.add(volumeSync{t}, cache.MetaObjectToName(object))
	case *corev1.Pod:
		if !t.translator().IsGateway() {
			t.hostPodChanged(before, after)
		} else if node := object.Spec.NodeName; node != "" {
			t.queue.add(nodeSync{t}, cache.ObjectName{Name: node})
		}
	default:
		origin := translate.Origin(object)
		for _, mirror := range t.mirrors[reflect.TypeOf(object)] {
			if mirror.isCopy(origin, object) {
				t.queue.add(mirror, origin)
			}
		}
		for _, class := range t.classes.all {
			class.hostChanged(object)
		}
	}
}
