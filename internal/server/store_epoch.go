package server

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/sublet-dev/sublet/internal/store"
	"github.com/sublet-dev/sublet/internal/tenant"
)

// The epoch is a counter that is raised in the store first and on the host second. A store whose
// epoch is below the host's has been replaced by an older copy. The names and the JSON are a stored format.
const (
	epochKey, epochConfigMap, epochDataKey = "meta/epoch", "sublet-store-epoch", "epochs.json"
	epochInterval                          = 5 * time.Second
	// maxStores bounds the stores that the host keeps an epoch for.
	maxStores = 8
)

type epoch struct {
	// Store is random, and the same in every copy of a store.
	Store   string    `json:"store"`
	Counter int64     `json:"counter"`
	Time    time.Time `json:"time"`
	// Rollback is the last that has been detected.
	Rollback tenant.Rollback `json:"rollback,omitzero"`
}

func compareTimes(a, b epoch) int { return a.Time.Compare(b.Time) }

// epochTracker detects a store that has gone back in time.
type epochTracker struct {
	*server
	namespace string
	// revision is the store's after the last epoch was written.
	revision int64
	rollback tenant.Rollback
}

// advance raises the epoch, and sets rollback.
func (e *epochTracker) advance(ctx context.Context) error {
	isRace := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	err := retry.OnError(retry.DefaultBackoff, isRace, func() error {
		holder := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: e.namespace, Name: epochConfigMap}}
		_, err := controllerutil.CreateOrUpdate(ctx, e.live, holder, func() error {
			epochs := map[string]epoch{}
			_ = json.Unmarshal([]byte(holder.Data[epochDataKey]), &epochs) // A new ConfigMap has none.
			next, err := e.writeToStore(ctx, epochs)
			if err != nil {
				return err
			}
			if epochs[next.Store] = next; len(epochs) > maxStores {
				delete(epochs, slices.MinFunc(slices.Collect(maps.Values(epochs)), compareTimes).Store)
			}
			encoded, err := json.Marshal(epochs)
			holder.Data = map[string]string{epochDataKey: string(encoded)}
			return err
		})
		return err
	})
	if err != nil && !store.IsFull(err) {
		return fmt.Errorf("writing the store's epoch to ConfigMap %s: %w", client.ObjectKey{Namespace: e.namespace, Name: epochConfigMap}, err)
	}
	return nil
}

func (e *epochTracker) writeToStore(ctx context.Context, onHost map[string]epoch) (epoch, error) {
	space, stored := e.data.Space(serverSpace), epoch{Store: rand.Text()}
	entry, err := space.Get(ctx, epochKey)
	if err == nil && entry.Revision != 0 {
		err = json.Unmarshal(entry.Value, &stored)
	}
	if err != nil {
		return epoch{}, err
	}
	last := onHost[stored.Store]
	if entry.Revision == 0 && len(onHost) > 0 {
		// A store that has tenants and no epoch is a copy from before the host's first one.
		spaces, err := e.data.ListSpaces(ctx)
		if err != nil {
			return epoch{}, err
		}
		if len(spaces) > 1 {
			last = slices.MaxFunc(slices.Collect(maps.Values(onHost)), compareTimes)
		}
	}
	next := epoch{Store: stored.Store, Counter: max(stored.Counter, last.Counter) + 1, Time: e.Clock.Now().UTC(), Rollback: stored.Rollback}
	if stored.Counter < last.Counter {
		next.Rollback = tenant.Rollback{LastKnown: last.Time, Detected: next.Time}
		klog.FromContext(ctx).Error(nil, "The store has been replaced by an older copy", "copyTime", stored.Time, "lastKnownWrite", last.Time)
	}
	e.rollback = next.Rollback
	if entry.Value, err = json.Marshal(next); err != nil {
		return epoch{}, err
	}
	revision, written, err := space.Put(ctx, entry)
	if err == nil && !written {
		err = apierrors.NewConflict(corev1.Resource("configmaps"), epochConfigMap, errors.New("another replica has raised the epoch"))
	}
	e.revision = revision
	return next, err
}

// run raises the epoch after each interval in which the store was written, and when ctx ends.
func (e *epochTracker) run(ctx context.Context, isLeader func() bool) {
	for ticks := time.Tick(epochInterval); ctx.Err() == nil; {
		select {
		case <-ticks:
		case <-ctx.Done():
		}
		if isLeader() && e.data.GetRevision() > e.revision {
			writeCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			if err := e.advance(writeCtx); err != nil {
				klog.FromContext(ctx).V(1).Info("Cannot raise the store's epoch; the next write tries again", "err", err)
			}
			cancel()
		}
	}
}
