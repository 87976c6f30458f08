package quota

import (
	"context"
	"fmt"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// Source has a tenant's objects of one resource. Its store must show a write by the time that the write's request ends.
type Source func(schema.GroupResource) cache.SharedIndexInformer

// VolumeSource lists a tenant's retained volumes. pending is a claim that is being created, or nil.
type VolumeSource func(pending runtime.Object) ([]RetainedVolume, error)

// Account is one tenant's quota.
type Account struct {
	source  Source
	counts  func(object any) bool
	changed func()
	clock   clock.PassiveClock

	mu      sync.Mutex
	ledger  ledger
	meters  []meter
	tallies map[string]*tally
	volumes VolumeSource
}

// NewAccount has no limits yet. It charges the objects that counts accepts, and calls changed when the usage may have.
func NewAccount(source Source, counts func(object any) bool, changed func(), clock clock.PassiveClock) *Account {
	return &Account{source: source, counts: counts, changed: changed, clock: clock, ledger: ledger{name: v1alpha1.QuotaName}, tallies: map[string]*tally{}}
}

// SetLimits returns once the existing objects are counted, and hard is in force. Calls must not overlap.
func (a *Account) SetLimits(ctx context.Context, hard corev1.ResourceList) error {
	meters := metersFor(hard)
	for _, m := range meters {
		if a.tallies[m.resource()] != nil {
			continue
		}
		t := newTally(&a.mu, m, func(string) { a.changed() })
		handler, err := a.source(m.GroupResource()).AddEventHandler(cache.FilteringResourceEventHandler{FilterFunc: a.counts, Handler: t})
		if err != nil {
			return err
		}
		if !cache.WaitFor(ctx, "", handler.HasSyncedChecker()) {
			return context.Cause(ctx)
		}
		a.mu.Lock()
		a.tallies[m.resource()] = t
		a.mu.Unlock()
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ledger.hard, a.meters = hard, meters
	return nil
}

func (a *Account) settle() {
	now := a.clock.Now()
	a.ledger.reservations = slices.DeleteFunc(a.ledger.reservations, func(r v1alpha1.Reservation) bool {
		return a.tallies[r.Resource].settles(r) || now.After(r.Expires.Time)
	})
	a.ledger.used = nil
	for _, m := range a.meters {
		a.ledger.used = quotav1.Add(a.ledger.used, a.tallies[m.resource()].total)
	}
}

// CountVolumes adds retained volumes to the usage from now on.
func (a *Account) CountVolumes(source VolumeSource) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.volumes = source
}

// addVolumes must follow settle without an unlock. The source sees a claim's deletion before the tally does, so its volume is never left out.
func (a *Account) addVolumes(pending runtime.Object) error {
	if a.volumes == nil {
		return nil
	}
	retained, err := a.volumes(pending)
	a.ledger.used = quotav1.Add(a.ledger.used, SumRetainedUsage(retained))
	return err
}

// Usage is the limits, and what stored objects take of them.
func (a *Account) Usage() v1alpha1.QuotaUsage {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settle()
	_ = a.addVolumes(nil) // The source fails only once the tenant has stopped.
	return report(a.ledger.hard, a.ledger.used)
}

// Reserve holds room for a create or an update, or says why there is none. If it
// returns a release, call that once the write is known to have succeeded or failed.
// A pod must state the requests and limits that demanded has keys for.
func (a *Account) Reserve(write admission.Attributes, demanded corev1.ResourceList) (release func(), _ error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	object, old := write.GetObject(), write.GetOldObject()
	m, ok := meterOf(a.meters, write.GetResource().GroupResource(), write.GetSubresource(), old == nil)
	if !ok {
		return nil, nil
	}
	amount, err := m.added(demanded, object, old)
	if err != nil {
		return nil, fmt.Errorf("failed quota: %s: %w", a.ledger.name, err)
	}
	r, err := newReservation(m.resource(), object, old, amount, a.clock.Now())
	if err != nil {
		return nil, err
	}
	a.settle()
	if m.GroupResource() == corev1.Resource("persistentvolumeclaims") {
		if err := a.addVolumes(object); err != nil {
			return nil, fmt.Errorf("counting retained volumes: %w", err)
		}
	}
	if err := a.ledger.reserve(r, write.IsDryRun()); err != nil {
		return nil, err
	}
	return func() { a.release(m, r) }, nil
}

// release leaves the room of a stored write for its tally to settle, and room that a later write has come to share.
func (a *Account) release(m meter, r v1alpha1.Reservation) {
	item, _, _ := a.source(m.GroupResource()).GetStore().GetByKey(cache.NewObjectName(r.Namespace, r.Name).String())
	if stored, ok := item.(metav1.Object); ok && stored.GetUID() == r.UID && isLater(stored.GetResourceVersion(), r.Base) {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.ledger.reservations = slices.DeleteFunc(a.ledger.reservations, func(other v1alpha1.Reservation) bool { return sameWrite(other, r) && other.Expires == r.Expires })
}
