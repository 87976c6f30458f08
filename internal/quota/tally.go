package quota

import (
	"errors"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// tally is what the objects of one resource use. It is a reflector's store, and an
// informer's handler. Its owner's lock guards it, so that usage and settled
// reservations are read as of one moment.
type tally struct {
	lock    sync.Locker
	meter   meter
	changed func(namespace string)

	// version is the last resourceVersion seen. It is empty until a reflector has listed.
	version     string
	objects     map[types.UID]tallied
	byNamespace map[string]corev1.ResourceList
	total       corev1.ResourceList
	// labels is kept for namespaces only.
	labels map[string]labels.Set
	// gone remembers deleted objects for as long as they can have reservations.
	gone *utilcache.Expiring
}

type tallied struct {
	namespace, version string
	usage              corev1.ResourceList
}

const namespaces = "namespaces"

func newTally(lock sync.Locker, m meter, changed func(namespace string)) *tally {
	t := &tally{lock: lock, meter: m, changed: changed, gone: utilcache.NewExpiring()}
	t.reset()
	return t
}

func (t *tally) reset() {
	t.objects, t.byNamespace, t.labels, t.total = map[types.UID]tallied{}, map[string]corev1.ResourceList{}, map[string]labels.Set{}, nil
}

// isLater compares resourceVersions. An empty one comes before all others.
func isLater(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return order > 0 || err != nil && a != "" && b == ""
}

// settles reports whether a write is either counted here or can no longer succeed.
func (t *tally) settles(r v1alpha1.Reservation) bool {
	_, gone := t.gone.Get(r.UID)
	return gone || isLater(t.objects[r.UID].version, r.Base)
}

// set reports whether the change can bear on a quota.
func (t *tally) set(object client.Object, exists bool) (matters bool, err error) {
	before, known := t.objects[object.GetUID()]
	after := tallied{namespace: object.GetNamespace(), version: object.GetResourceVersion()}
	if isLater(after.version, t.version) {
		t.version = after.version
	}
	if exists {
		after.usage, err = t.meter.Usage(object)
		t.objects[object.GetUID()] = after
	} else {
		delete(t.objects, object.GetUID())
		t.gone.Set(object.GetUID(), nil, 2*reservedFor)
	}
	if t.meter.resource() == namespaces {
		if t.labels[object.GetName()] = object.GetLabels(); !exists {
			delete(t.labels, object.GetName())
		}
		matters = true
	}
	if known && quotav1.Equals(before.usage, after.usage) {
		return matters, err
	}
	change := quotav1.Subtract(after.usage, before.usage)
	t.total = quotav1.Add(t.total, change)
	if t.byNamespace[after.namespace] = quotav1.Add(t.byNamespace[after.namespace], change); quotav1.IsZero(t.byNamespace[after.namespace]) {
		delete(t.byNamespace, after.namespace)
	}
	return true, err
}

func (t *tally) apply(item any, exists bool) error {
	object := item.(client.Object)
	t.lock.Lock()
	matters, err := t.set(object, exists)
	t.lock.Unlock()
	if matters && t.meter.resource() == namespaces {
		t.changed(object.GetName())
	} else if matters {
		t.changed(object.GetNamespace())
	}
	return err
}

func (t *tally) Add(item any) error    { return t.apply(item, true) }
func (t *tally) Update(item any) error { return t.apply(item, true) }
func (t *tally) Delete(item any) error { return t.apply(item, false) }
func (t *tally) Resync() error         { return nil }

func (t *tally) Replace(items []any, version string) (errs error) {
	defer t.changed("")
	t.lock.Lock()
	defer t.lock.Unlock()
	t.reset()
	for _, item := range items {
		_, err := t.set(item.(client.Object), true)
		errs = errors.Join(errs, err)
	}
	t.version = version
	return errs
}

// UpdateResourceVersion hears of bookmarks.
func (t *tally) UpdateResourceVersion(version string) {
	t.lock.Lock()
	defer t.lock.Unlock()
	t.version = version
}

// Upstream's evaluators fail only on an object of another type.
func (t *tally) OnAdd(item any, _ bool) { _ = t.Add(item) }
func (t *tally) OnUpdate(_, item any)   { _ = t.Update(item) }
func (t *tally) OnDelete(item any)      { _ = t.Delete(item) }
