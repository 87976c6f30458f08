package syncer

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	// workers caps one tenant's calls in flight. Each tenant has its own, so neither
	// a burst nor a slow webhook in one makes another wait.
	workers = 8

	firstRetry, lastRetry = 10 * time.Millisecond, 30 * time.Second
)

// kind brings the two sides of one object into line.
type kind interface {
	sync(ctx context.Context, name cache.ObjectName) error
}

type item struct {
	kind kind
	name cache.ObjectName
}

// queue is one tenant's work. It starts no goroutine until there is some.
type queue struct {
	items   func() workqueue.TypedRateLimitingInterface[item]
	opened  chan struct{}
	running sync.RWMutex
}

func newQueue(ctx context.Context) *queue {
	q := &queue{opened: make(chan struct{})}
	q.items = sync.OnceValue(func() workqueue.TypedRateLimitingInterface[item] {
		items := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[item](firstRetry, lastRetry))
		context.AfterFunc(ctx, items.ShutDown)
		for range workers {
			go q.work(ctx, items)
		}
		return items
	})
	return q
}

func (q *queue) add(kind kind, name cache.ObjectName) { q.items().Add(item{kind, name}) }

func (q *queue) addAfter(kind kind, name cache.ObjectName, delay time.Duration) {
	q.items().AddAfter(item{kind, name}, delay)
}

// open lets work begin.
func (q *queue) open() { close(q.opened) }

// wait returns when the work in hand is done.
func (q *queue) wait() {
	q.running.Lock()
	defer q.running.Unlock()
}

func (q *queue) work(ctx context.Context, items workqueue.TypedRateLimitingInterface[item]) {
	select {
	case <-q.opened:
	case <-ctx.Done():
	}
	for {
		next, shutDown := items.Get()
		if shutDown {
			return
		}
		if err := q.run(ctx, next); err != nil {
			if _, told := errors.AsType[quiet](err); !told && !isRefusal(err) && !isStale(err) && ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Syncing failed and will be retried", "object", next.name)
			}
			items.AddRateLimited(next)
		} else {
			items.Forget(next)
		}
		items.Done(next)
	}
}

// run does nothing for a stopped cluster, whose caches may be wrongly empty.
func (q *queue) run(ctx context.Context, next item) error {
	defer utilruntime.HandleCrashWithContext(ctx)
	q.running.RLock()
	defer q.running.RUnlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	return next.kind.sync(ctx, next.name)
}

// quiet is an error that the tenant has been told of, and that the log can do without.
type quiet struct{ error }

// isStale reports whether a write failed only because a cache was behind.
func isStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err)
}

// locks keep a worker and a request off the same host object.
type locks struct {
	mu   sync.Mutex
	held map[item]chan struct{}
}

func (l *locks) acquire(ctx context.Context, key item) (release func(), err error) {
	for {
		l.mu.Lock()
		released, taken := l.held[key]
		if !taken {
			if l.held == nil {
				l.held = map[item]chan struct{}{}
			}
			released = make(chan struct{})
			l.held[key] = released
			l.mu.Unlock()
			return func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				delete(l.held, key)
				close(released)
			}, nil
		}
		l.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
