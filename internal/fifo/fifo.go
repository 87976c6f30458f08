// Package fifo is a queue that costs no goroutine while it is empty. It imports
// no other Sublet package.
package fifo

import "sync"

// Queue hands items to a function, in order and one at a time. Adding never blocks.
type Queue[T any] struct {
	handle func(T)

	mu      sync.Mutex
	items   []T
	running bool
	held    bool
}

// NewHeld returns a queue that collects items until Release.
func NewHeld[T any](handle func(T)) *Queue[T] {
	return &Queue[T]{handle: handle, held: true}
}

// Add appends items.
func (q *Queue[T]) Add(items ...T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.items = append(q.items, items...)
	q.wake()
}

// Release lets items flow.
func (q *Queue[T]) Release() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.held = false
	q.wake()
}

func (q *Queue[T]) wake() {
	if !q.held && !q.running && len(q.items) > 0 {
		q.running = true
		go q.drain()
	}
}

func (q *Queue[T]) drain() {
	for {
		q.mu.Lock()
		batch := q.items
		q.items, q.running = nil, len(batch) > 0
		q.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, item := range batch {
			q.handle(item)
		}
	}
}
