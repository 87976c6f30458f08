package controlplane

import (
	"context"
	"errors"
	"math"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/sublet-dev/sublet/internal/controlplane/caches"
	"github.com/sublet-dev/sublet/internal/controlplane/flow"
)

// storageRouter is one resource's storage for all tenants.
type storageRouter struct {
	kind   caches.Kind
	config *storagebackend.ConfigForResource
	cache  cacher.Config
	// only is set when the resource is one tenant's alone.
	only func() (*tenantStorage, error)
}

func (r *storageRouter) open(life context.Context, c *Cluster) (*tenantStorage, error) {
	stored, err := c.space.Storage(r.config, r.cache.ResourcePrefix, r.cache.NewFunc, r.cache.NewListFunc)
	return &tenantStorage{Interface: stored, life: life, cluster: c, router: r}, err
}

func (r *storageRouter) pick(ctx context.Context) (*tenantStorage, error) {
	if r.only != nil {
		return r.only()
	}
	c, err := clusterFrom(ctx)
	if err != nil {
		return nil, err
	}
	c.storagesMu.Lock()
	defer c.storagesMu.Unlock()
	s, ok := c.storages[r]
	if !ok {
		if s, err = r.open(c.ctx, c); err != nil {
			return nil, err
		}
		c.storages[r] = s
	}
	return s, nil
}

// awaitCaches returns when the tenant's caches show an object, so that a role binding,
// a webhook or a quota that a client has written or read holds from its very next request.
func (s *tenantStorage) awaitCaches(ctx context.Context, object runtime.Object) {
	if revision, err := s.Versioner().ObjectResourceVersion(object); err == nil && revision <= math.MaxInt64 {
		s.cluster.caches.Await(ctx, int64(revision))
	}
}

func (r *storageRouter) write(ctx context.Context, out runtime.Object, do func(*tenantStorage) error) error {
	s, err := r.pick(ctx)
	if err != nil {
		return err
	}
	c := s.cluster
	if err := c.writes.Add(1); err != nil {
		return errStopping()
	}
	defer c.writes.Done()
	if err := do(s); err != nil {
		return err
	}
	s.awaitCaches(ctx, out)
	return nil
}

func (r *storageRouter) Create(ctx context.Context, key string, object, out runtime.Object, ttl uint64) error {
	return r.write(ctx, out, func(s *tenantStorage) error {
		if err := s.roomToCreate(); err != nil {
			return err
		}
		return s.Create(ctx, key, object, out, ttl)
	})
}

func (r *storageRouter) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, options storage.DeleteOptions,
) error {
	return r.write(ctx, out, func(s *tenantStorage) error {
		return s.Delete(ctx, key, out, preconditions, s.cluster.withDeletionRecord(validate), cached, options)
	})
}

func (r *storageRouter) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	return r.write(ctx, out, func(s *tenantStorage) error {
		return s.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, s.withinLimits(ctx, update), cached)
	})
}

func (r *storageRouter) Get(ctx context.Context, key string, options storage.GetOptions, out runtime.Object) error {
	s, err := r.pick(ctx)
	if err != nil {
		return err
	}
	if err := s.Get(ctx, key, options, out); err != nil {
		return err
	}
	s.awaitCaches(ctx, out)
	return nil
}

func (r *storageRouter) GetList(ctx context.Context, key string, options storage.ListOptions, out runtime.Object) error {
	s, err := r.pick(ctx)
	if err != nil {
		return err
	}
	if options.Recursive {
		if err := s.awaitListRoom(ctx); err != nil {
			return err
		}
	}
	if err := s.GetList(ctx, key, options, out); err != nil {
		return err
	}
	state := s.state()
	flow.NoteRead(ctx, meta.LenList(out)*state.Bytes/max(state.Objects, 1))
	// The list's own revision may be another tenant's, which these caches never reach.
	return meta.EachListItem(out, func(item runtime.Object) error {
		s.awaitCaches(ctx, item)
		return nil
	})
}

func (r *storageRouter) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	s, err := r.pick(ctx)
	if err != nil {
		return nil, err
	}
	return s.Watch(ctx, key, options)
}

func (r *storageRouter) Stats(ctx context.Context) (storage.Stats, error) {
	s, err := r.pick(ctx)
	if err != nil {
		return storage.Stats{}, err
	}
	return s.Stats(ctx)
}

func (r *storageRouter) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	s, err := r.pick(ctx)
	if err != nil {
		return 0, err
	}
	return s.GetCurrentResourceVersion(ctx)
}

func (*storageRouter) Versioner() storage.Versioner { return storage.APIObjectVersioner{} }
func (*storageRouter) ReadinessCheck() error        { return nil }

// Only a watch cache calls these three, and one belongs below the router.
func (*storageRouter) CompactRevision() int64                     { return 0 }
func (*storageRouter) RequestWatchProgress(context.Context) error { return errors.ErrUnsupported }
func (*storageRouter) EnableResourceSizeEstimation(storage.KeysFunc) error {
	return errors.ErrUnsupported
}
