package controlplane

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/sublet-dev/sublet/internal/store"
)

// smallGrowth is room for a status or a deletion's marks, which go through at the limit.
const smallGrowth = 4 << 10

func (c *Cluster) storedLimit() int { return int(c.spec.Load().Limits.StoredMiB) << 20 }

func (s *tenantStorage) full(what, field string, limit int32) error {
	return apierrors.NewForbidden(s.router.config.GroupResource, "",
		fmt.Errorf("the cluster has reached its limit of %d %s; delete some, or ask the host's admin to raise spec.limits.%s", limit, what, field))
}

func (s *tenantStorage) tooBig() error {
	return s.full("MiB of objects", "storedMiB", s.cluster.spec.Load().Limits.StoredMiB)
}

func (s *tenantStorage) roomToCreate() error {
	limits, size := s.cluster.spec.Load().Limits, s.cluster.caches.Size()
	switch {
	case size.Objects >= int(limits.Objects):
		return s.full("objects", "objects", limits.Objects)
	case size.Bytes >= s.cluster.storedLimit():
		return s.tooBig()
	case s.router.kind == crdKind && s.state().Objects >= int(limits.CRDs):
		return s.full("CustomResourceDefinitions", "crds", limits.CRDs)
	}
	return s.cluster.roomToWrite()
}

// withinLimits lets through what frees room: a delete is often an update, and so is taking off a finalizer.
func (s *tenantStorage) withinLimits(ctx context.Context, update storage.UpdateFunc) storage.UpdateFunc {
	if info, ok := request.RequestInfoFrom(ctx); ok && strings.HasPrefix(info.Verb, "delete") {
		return update
	}
	return func(old runtime.Object, state storage.ResponseMeta) (runtime.Object, *uint64, error) {
		stored, limit, busy := s.cluster.caches.Size().Bytes, s.cluster.storedLimit(), s.cluster.roomToWrite()
		if state.ResourceVersion == 0 { // It creates the object, as an apply can.
			object, ttl, err := update(old, state)
			return object, ttl, cmp.Or(err, s.roomToCreate())
		}
		if stored < limit && busy == nil {
			return update(old, state)
		}
		before, _ := runtime.Encode(s.router.config.Codec, old) // It has been stored.
		object, ttl, err := update(old, state)
		if err != nil {
			return nil, nil, err
		}
		after, err := runtime.Encode(s.router.config.Codec, object)
		growth := len(after) - len(before)
		switch {
		case err != nil:
		case stored >= limit && growth > smallGrowth, stored >= 2*limit && growth > 0:
			err = s.tooBig()
		case growth >= 0 && len(after) > smallGrowth || object.(metav1.Object).GetDeletionTimestamp() == nil:
			err = busy
		}
		return object, ttl, err
	}
}

// listRoom is how many stored bytes a tenant's lists may have in memory at once. A bigger list goes alone.
const listRoom = 128 << 20

// awaitListRoom holds the room until the request has been answered.
func (s *tenantStorage) awaitListRoom(ctx context.Context) error {
	held, ok := ctx.Value(holdsKey{}).(*holds)
	if !ok {
		return nil
	}
	held.list.end()
	size := int64(min(s.state().Bytes, listRoom))
	if err := s.cluster.lists.Acquire(ctx, size); err != nil {
		return apierrors.NewTooManyRequests("the cluster is busy with other big lists", 1)
	}
	held.list.keep(func() { s.cluster.lists.Release(size) })
	return nil
}

// writeBudget bounds the old versions that a tenant leaves in the store, which count toward etcd's one quota.
type writeBudget struct {
	mu sync.Mutex
	// spent is the bytes that may still be in the store's history, as of a time and a total written.
	spent   float64
	at      time.Time
	written int
}

func (c *Cluster) roomToWrite() error {
	b, limit := &c.writeBudget, float64(c.storedLimit())
	b.mu.Lock()
	defer b.mu.Unlock()
	now, written := c.config.Clock.Now(), c.caches.Size().Written
	b.spent = max(0, b.spent+float64(written-b.written)-limit*now.Sub(b.at).Seconds()/store.History.Seconds())
	b.at, b.written = now, written
	// A tenant that fills its room at once must still be able to tidy it.
	if b.spent < 2*limit {
		return nil
	}
	return apierrors.NewTooManyRequests(fmt.Sprintf("the cluster writes more than its limit of %d MiB in %s; write less often, or ask the host's admin to raise spec.limits.storedMiB",
		c.spec.Load().Limits.StoredMiB, store.History), 1)
}
