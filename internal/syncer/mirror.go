package syncer

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// object is a pointer to an API type. Nil means that there is no such object.
type object interface {
	comparable
	client.Object
}

type pointerTo[V any] interface {
	*V
	client.Object
}

func exists[T object](o T) bool {
	var none T
	return o != none
}

// mirror keeps the host copies of one kind in line with the tenant.
type mirror[T object] struct {
	tenant   *Tenant
	empty    func() T
	hostName func(namespace, name string) string
	// want returns the copy that the host should have, given the one that it has.
	want func(ctx context.Context, name cache.ObjectName, have T) (T, error)
	// update gives have the fields of want that the tenant owns.
	update func(have, want T)
	// prepare, if set, returns a state that have must pass through on its way to want, or nil.
	prepare func(have, want T) T
	// report, if set, tells the tenant of the copy, or of why there is none.
	report func(ctx context.Context, name cache.ObjectName, have T, err error) error
	// withdraws deletes the host object when want returns Sublet's own refusal, so that an earlier version is not served.
	// Any other error leaves the host object as it is. Never set it for a kind that holds data.
	withdraws bool
	// admit, if set, checks a write to a custom resource, of which the control plane has no typed object.
	admit func(ctx context.Context, object *custom, dryRun bool) error
}

// copier is a mirror of any type.
type copier interface {
	kind
	isCopy(origin cache.ObjectName, host client.Object) bool
	admitCustom(ctx context.Context, object *custom, dryRun bool) error
}

// addMirror has changes on the host reach m. Its copies are named as usual, unless it says how.
func addMirror[V any, T pointerTo[V]](t *Tenant, m *mirror[T]) *mirror[T] {
	m.tenant, m.empty = t, func() T { return new(V) }
	if m.hostName == nil {
		m.hostName = translate.Name
	}
	t.mirrors[reflect.TypeFor[T]()] = append(t.mirrors[reflect.TypeFor[T]()], m)
	return m
}

func (m *mirror[T]) isCopy(origin cache.ObjectName, host client.Object) bool {
	return origin.Name != "" && host.GetName() == m.hostName(origin.Namespace, origin.Name)
}

func (m *mirror[T]) admitCustom(ctx context.Context, object *custom, dryRun bool) error {
	if m.admit == nil {
		return nil
	}
	return m.admit(ctx, object, dryRun)
}

func (m *mirror[T]) sync(ctx context.Context, name cache.ObjectName) error {
	release, err := m.tenant.locks.acquire(ctx, item{m, name})
	if err != nil {
		return err
	}
	defer release()
	have, err := m.syncFrom(ctx, m.tenant.cacheOf(m.empty()), name)
	if isStale(err) {
		have, err = m.syncFrom(ctx, m.tenant.host.Live, name)
	}
	if m.report == nil {
		return err
	}
	if m.withdraws && isOwnRefusal(err) && !exists(have) {
		// The tenant's status must not keep the address of a deleted host object.
		if err := m.report(ctx, name, m.empty(), nil); err != nil {
			return err
		}
	}
	return m.report(ctx, name, have, err)
}

func (m *mirror[T]) syncFrom(ctx context.Context, from client.Reader, name cache.ObjectName) (T, error) {
	have, err := m.get(ctx, from, name)
	if err != nil {
		return have, err
	}
	want, err := m.want(ctx, name, have)
	if m.withdraws && isOwnRefusal(err) && exists(have) {
		if err := deleteCopy(ctx, m.tenant.host.Client, have); err != nil {
			return have, err
		}
		var none T
		return none, err
	}
	if err != nil {
		return have, err
	}
	return m.write(ctx, m.tenant.host.Client, have, want)
}

func (m *mirror[T]) get(ctx context.Context, from client.Reader, name cache.ObjectName) (T, error) {
	return hostCopy(ctx, m.tenant, from, name, m.hostName(name.Namespace, name.Name), m.empty())
}

// write covers the three cases: only in the tenant, on both sides, only on the host.
func (m *mirror[T]) write(ctx context.Context, to client.Client, have, want T) (T, error) {
	if exists(have) && (!exists(want) || translate.OriginUID(have) != translate.OriginUID(want)) {
		if have.GetDeletionTimestamp() == nil {
			if err := deleteCopy(ctx, to, have); err != nil {
				return have, err
			}
		}
		var none T
		have = none
	}
	switch {
	case !exists(want):
		return want, nil
	case !exists(have):
		want = want.DeepCopyObject().(T) // It may share maps with a cache, and the answer is decoded into it.
		return want, to.Create(ctx, want)
	}
	if m.prepare != nil {
		if step := m.prepare(have, want); exists(step) {
			if err := to.Update(ctx, step); err != nil {
				return have, err
			}
			have = step
		}
	}
	updated := have.DeepCopyObject().(T)
	translate.MergeMeta(updated, want)
	m.update(updated, want.DeepCopyObject().(T))
	if equality.Semantic.DeepEqual(have, updated) {
		return have, nil
	}
	return updated, to.Update(ctx, updated)
}

// hostCopy reads the copy of a tenant's object. It refuses an object that Sublet did not make.
func hostCopy[T object](ctx context.Context, t *Tenant, from client.Reader, origin cache.ObjectName, hostName string, into T) (none T, _ error) {
	if err := from.Get(ctx, client.ObjectKey{Namespace: t.namespace, Name: hostName}, into); err != nil {
		return none, client.IgnoreNotFound(err)
	}
	if translate.Origin(into) != origin || into.GetLabels()[v1alpha1.TenantLabel] != t.translator().Name {
		return none, fmt.Errorf("the host object %s was not made by Sublet; the host's admin has to remove it", hostName)
	}
	return into, nil
}

func deleteCopy(ctx context.Context, to client.Writer, host client.Object, options ...client.DeleteOption) error {
	return client.IgnoreNotFound(to.Delete(ctx, host, append(options, client.Preconditions{UID: new(host.GetUID())})...))
}
