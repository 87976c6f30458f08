package caches

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/sublet-dev/sublet/internal/fifo"
)

// event is an add, an update or a delete. An empty one ends the initial list.
type event struct {
	before, after runtime.Object
	initial       bool
}

// listener runs one handler apart from the feed, so that a handler may block or write.
type listener struct {
	queue   *fifo.Queue[event]
	synced  chan struct{}
	removed atomic.Bool
}

func newListener(ctx context.Context, handler cache.ResourceEventHandler) *listener {
	l := &listener{synced: make(chan struct{})}
	l.queue = fifo.NewHeld(func(e event) {
		defer utilruntime.HandleCrashWithContext(ctx)
		switch {
		case l.removed.Load() || ctx.Err() != nil:
		case e.before != nil && e.after != nil:
			handler.OnUpdate(e.before, e.after)
		case e.after != nil:
			handler.OnAdd(e.after, e.initial)
		case e.before != nil:
			handler.OnDelete(e.before)
		default:
			close(l.synced)
		}
	})
	return l
}

func (l *listener) HasSynced() bool                     { return cache.IsDone(l) }
func (l *listener) HasSyncedChecker() cache.DoneChecker { return l }
func (l *listener) Name() string                        { return "event handler" }
func (l *listener) Done() <-chan struct{}               { return l.synced }
