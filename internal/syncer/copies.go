package syncer

import (
	"context"
	"errors"

	"k8s.io/client-go/tools/cache"
)

// copies describes a kind of which each object has at most one host copy.
type copies[T object] struct {
	// copyOf returns the copy that the host should have, given the one that it has. Nil is none.
	copyOf func(ctx context.Context, object, have T) (T, error)
	// update gives have the fields of want that the tenant owns.
	update func(have, want T)
	// prepare is as in mirror.
	prepare func(have, want T) T
	// pull, if set, brings back what the host has made of the copy.
	pull func(ctx context.Context, object, have T) error
}

// addCopies syncs a kind. What the host refuses becomes an Event on the tenant's object.
func addCopies[V any, T pointerTo[V]](t *Tenant, informer cache.SharedIndexInformer, c copies[T]) *mirror[T] {
	m := addMirror(t, c.mirror(t, informer))
	t.watch(informer, t.enqueue(m))
	return m
}

func (c copies[T]) mirror(t *Tenant, informer cache.SharedIndexInformer) *mirror[T] {
	return &mirror[T]{
		want: func(ctx context.Context, name cache.ObjectName, have T) (none T, _ error) {
			if !informer.HasSynced() {
				return none, errNotSynced()
			}
			if object := lookup[T](informer, name); exists(object) {
				return c.copyOf(ctx, object, have)
			}
			return none, nil
		},
		update: c.update, prepare: c.prepare,
		report: func(ctx context.Context, name cache.ObjectName, have T, err error) error {
			switch object := lookup[T](informer, name); {
			case !exists(object):
			case isRefusal(err):
				t.warn(ctx, object, reasonHostRefused, t.explain(ctx, object, err))
			case err == nil && exists(have) && c.pull != nil:
				return c.pull(ctx, object, have)
			}
			return err
		},
	}
}

// errNotSynced keeps a cache that is still empty from being taken for an order to delete.
func errNotSynced() error { return quiet{errors.New("the tenant's objects have not been listed yet")} }

// lookup returns nil if the tenant has no such object.
func lookup[T object](informer cache.SharedIndexInformer, name cache.ObjectName) T {
	item, _, _ := informer.GetStore().GetByKey(name.String())
	found, _ := item.(T)
	return found
}
