// Package flow keeps one tenant's requests from crowding out the others'. It imports no other Sublet package.
package flow

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/felixge/httpsnoop"
	"golang.org/x/time/rate"
)

const (
	// contention is how long a request makes the other tenants keep to their fair rate.
	contention = time.Second
	// seatWait smooths a burst. refusalWait, under contention, slows a client that asks again as soon as it is refused.
	seatWait, refusalWait = 250 * time.Millisecond, 2 * time.Second
	// burstSeconds of the fair rate can be saved up.
	burstSeconds = 20
	// turnWait is the longest that a request waits for its turn.
	turnWait = 10 * time.Second
	// A read costs 1.
	writeCost, bytesPerCost = 3, 8 << 10
)

// Arbiter knows whether more than one tenant is calling.
type Arbiter struct {
	mu sync.Mutex
	// last is who called last, and when; before is when anybody else did.
	last       uint64
	at, before time.Time
	tenants    uint64
}

// contended notes a tenant's request, and reports whether another has just made one too.
func (a *Arbiter) contended(tenant uint64, now time.Time) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.last != tenant {
		a.last, a.before = tenant, a.at
	}
	a.at = now
	return now.Sub(a.before) < contention
}

// NewLimiters returns two limiters for one tenant. Call SetLimits on each before it serves.
func (a *Arbiter) NewLimiters() (first, second *Limiter) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.tenants++
	return &Limiter{arbiter: a, tenant: a.tenants}, &Limiter{arbiter: a, tenant: a.tenants}
}

// Limits are those of one tenant.
type Limits struct{ InFlight, Streams, FairRate int }

// Limiter admits one tenant's requests.
type Limiter struct {
	arbiter *Arbiter
	tenant  uint64
	current atomic.Pointer[gates]
	streams atomic.Int64
}

type gates struct {
	Limits
	seats chan struct{}
	pace  *rate.Limiter
}

// SetLimits applies to the requests that come after it. Calls must not overlap.
func (l *Limiter) SetLimits(limits Limits) {
	if old := l.current.Load(); old == nil || old.Limits != limits {
		l.current.Store(&gates{limits, make(chan struct{}, limits.InFlight), rate.NewLimiter(rate.Limit(limits.FairRate), burstSeconds*limits.FairRate)})
	}
}

// Serve passes a request to next, or returns why it does not. A stream is one that stays open.
func (l *Limiter) Serve(w http.ResponseWriter, r *http.Request, next http.Handler, isStream bool) error {
	g := l.current.Load()
	if isStream {
		defer l.streams.Add(-1)
		if l.streams.Add(1) > int64(g.Streams) {
			return fmt.Errorf("the cluster has reached its limit of %d watches and streams; close some, or ask the host's admin to raise spec.limits.watches", g.Streams)
		}
	} else {
		wait := seatWait
		if l.arbiter.contended(l.tenant, time.Now()) {
			wait = refusalWait
		}
		select {
		case g.seats <- struct{}{}:
			defer func() { <-g.seats }()
		case <-time.After(wait):
			return fmt.Errorf("the cluster has reached its limit of %d requests in flight; try again, or ask the host's admin to raise spec.limits.requestsInFlight", g.InFlight)
		}
	}
	cost := 1
	if r.Method != http.MethodGet {
		cost = writeCost + int(max(r.ContentLength, 0)/bytesPerCost)
	}
	if err := l.awaitTurn(r.Context(), g, cost); err != nil {
		return err
	}
	if isStream {
		next.ServeHTTP(w, r)
		return nil
	}
	var read atomic.Int64
	written := httpsnoop.CaptureMetrics(next, w, r.WithContext(context.WithValue(r.Context(), readKey{}, &read))).Written
	if cost = int(max(written, read.Load()) / bytesPerCost); cost > 0 {
		l.charge(g, cost)
	}
	return nil
}

type readKey struct{}

// NoteRead has a request pay for what it has read, even if its answer is compressed to little.
func NoteRead(ctx context.Context, bytes int) {
	if read, ok := ctx.Value(readKey{}).(*atomic.Int64); ok {
		read.Add(int64(bytes))
	}
}

// charge returns nil if there is nobody to make way for. The savings go all the same,
// so that a flood has none left when somebody comes.
func (l *Limiter) charge(g *gates, cost int) *rate.Reservation {
	now := time.Now()
	if l.arbiter.contended(l.tenant, now) {
		return g.pace.ReserveN(now, min(cost, g.pace.Burst()))
	}
	g.pace.AllowN(now, cost)
	return nil
}

func (l *Limiter) awaitTurn(ctx context.Context, g *gates, cost int) error {
	turn := l.charge(g, cost)
	if turn == nil || turn.Delay() == 0 {
		return nil
	}
	wait, refusal := turn.Delay(), error(nil)
	if wait > turnWait {
		turn.Cancel()
		wait, refusal = refusalWait, fmt.Errorf("the cluster is far past its rate of %d requests a second; try again, or ask the host's admin to raise spec.limits.fairRate", g.FairRate)
	}
	select {
	case <-time.After(wait):
		return refusal
	case <-ctx.Done():
		return ctx.Err()
	}
}
