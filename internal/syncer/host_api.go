package syncer

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/changes"
	"github.com/sublet-dev/sublet/internal/translate"
)

// hostAPI gives a tenant custom resources that the host's controllers serve. It
// copies their CRDs into the tenant, and then watches both sides.
type hostAPI struct {
	tenant *Tenant
	life   context.Context
	// shared, if set, is its one kind, as the server has read it for the tenant.
	shared *translate.SharedKind
	client client.WithWatch
	kinds  []customKind
	start  sync.Once
}

type customKind struct {
	crd      string
	example  client.Object
	list     func() client.ObjectList
	informer cache.SharedIndexInformer
}

// newHostAPI returns one that starts once it is queued.
func (t *Tenant) newHostAPI(life context.Context) (*hostAPI, error) {
	config := t.cluster.SyncerConfig()
	config.ContentType = "" // Custom resources have no protobuf.
	own, err := client.NewWithWatch(config, client.Options{Scheme: t.host.Client.Scheme()})
	return &hostAPI{tenant: t, life: life, client: own}, err
}

// add returns the tenant's informer of a kind. It is not synced until the CRD is there.
func (a *hostAPI) add(crd string, example client.Object, list func() client.ObjectList, indexers cache.Indexers) cache.SharedIndexInformer {
	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			all := list()
			return all, a.client.List(ctx, all)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			return a.client.Watch(ctx, list(), &client.ListOptions{Raw: &options})
		},
	}, example, 0, indexers)
	// The tenant may have deleted the CRD. Setting this fails only on a running informer.
	_ = informer.SetWatchErrorHandler(func(*cache.Reflector, error) { a.tenant.queue.add(a, cache.ObjectName{}) })
	a.kinds = append(a.kinds, customKind{crd, example, list, informer})
	return informer
}

func (a *hostAPI) sync(ctx context.Context, _ cache.ObjectName) error {
	t := a.tenant
	if a.life.Err() != nil {
		return nil //nolint:nilerr // Another has taken its place.
	}
	for _, kind := range a.kinds {
		if err := a.copyCRD(ctx, kind.crd); err != nil {
			return fmt.Errorf("giving the tenant %s: %w", kind.crd, err)
		}
	}
	for _, kind := range a.kinds {
		if err := a.client.List(ctx, kind.list(), client.Limit(1)); err != nil {
			return quiet{err} // The CRD is not established yet.
		}
	}
	onHost := a.kinds
	if a.shared != nil && !a.shared.Synced {
		onHost = nil
	}
	for _, kind := range onHost {
		if err := t.watchHost(ctx, kind.example); err != nil {
			return err
		}
	}
	a.start.Do(func() {
		for _, kind := range a.kinds {
			go kind.informer.RunWithContext(a.life)
		}
	})
	var scope []client.ListOption
	if a.shared != nil {
		scope = append(scope, client.InNamespace(t.namespace))
	}
	for _, kind := range onHost {
		if err := t.review(ctx, kind.list(), scope...); err != nil {
			return err
		}
	}
	return nil
}

// copyCRD leaves alone a CRD that the tenant has installed itself.
func (a *hostAPI) copyCRD(ctx context.Context, name string) error {
	key, have, host := client.ObjectKey{Name: name}, &extensionsv1.CustomResourceDefinition{}, &extensionsv1.CustomResourceDefinition{}
	err := a.client.Get(ctx, key, have)
	switch revision := have.Annotations[translate.HostCRDKey]; {
	case err == nil && a.shared != nil && revision != "" && revision != translate.CRDRevision(a.shared.CRD):
		want := translate.CRDCopy(a.shared.CRD)
		// The API refuses to forget a version that it has stored objects in.
		for _, old := range have.Spec.Versions {
			if slices.Contains(have.Status.StoredVersions, old.Name) && !apihelpers.HasVersionServed(want, old.Name) {
				old.Served, old.Storage = false, false
				want.Spec.Versions = append(slices.DeleteFunc(want.Spec.Versions, func(v extensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == old.Name }), old)
			}
		}
		have.Spec, have.Annotations = want.Spec, want.Annotations
		return a.client.Update(ctx, have)
	case !apierrors.IsNotFound(err):
		return err
	case a.shared != nil:
		host = a.shared.CRD
	default:
		if err := a.tenant.host.Live.Get(ctx, key, host); err != nil {
			return fmt.Errorf("the admin has granted classes of an API that the host lacks: %v", err) //nolint:errorlint // It must not pass for a stale cache.
		}
	}
	return a.client.Create(ctx, translate.CRDCopy(host))
}

// watchHost has changes to a kind on the host reach their tenants, from now on.
func (s *Syncer) watchHost(ctx context.Context, example client.Object) error {
	_, err := s.registerHostHandler(ctx, example)
	return err
}

// registerHostHandler adds one event handler for each kind, however often it is called.
func (s *Syncer) registerHostHandler(ctx context.Context, example client.Object) (cache.ResourceEventHandlerRegistration, error) {
	informer, err := s.host.Cache.GetInformer(ctx, example)
	if err != nil {
		return nil, fmt.Errorf("watching %T on the host: %w", example, err)
	}
	key := watchedKind{reflect.TypeOf(example), example.GetObjectKind().GroupVersionKind()}
	s.handlersMu.Lock()
	defer s.handlersMu.Unlock()
	if s.handlers[key] == nil {
		if s.handlers[key], err = informer.AddEventHandler(changes.Handler(s.route)); err != nil {
			return nil, fmt.Errorf("watching %T on the host: %w", example, err)
		}
	}
	return s.handlers[key], nil
}

// watchedKind tells typed objects apart by their type, and unstructured ones by their kind.
type watchedKind struct {
	reflect.Type
	schema.GroupVersionKind
}

// customWriter is a classWriter for a custom resource.
type customWriter[T object] struct {
	client client.Client
	empty  func() T
	// hasStatus says that the kind has one to show.
	hasStatus bool
}

func (w customWriter[T]) Create(ctx context.Context, want T, _ metav1.CreateOptions) (T, error) {
	created := want.DeepCopyObject().(T)
	if err := w.client.Create(ctx, created); err != nil || !w.hasStatus {
		return created, err
	}
	want.SetResourceVersion(created.GetResourceVersion())
	return want, w.client.Status().Update(ctx, want)
}

func (w customWriter[T]) Delete(ctx context.Context, name string, _ metav1.DeleteOptions) error {
	doomed := w.empty()
	doomed.SetName(name)
	return w.client.Delete(ctx, doomed)
}

// pullStatus writes a custom resource's status, which field picks out, if it differs.
func pullStatus[T object, S any](ctx context.Context, api *hostAPI, object T, field func(T) *S, status S) error {
	if equality.Semantic.DeepEqual(*field(object), status) {
		return nil
	}
	object = object.DeepCopyObject().(T)
	*field(object) = status
	return api.client.Status().Update(ctx, object)
}
