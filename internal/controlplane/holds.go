package controlplane

import (
	"context"
	"net/http"
	"sync/atomic"
)

// reservation is something that a request holds until it ends, or tries anew.
type reservation struct{ release atomic.Pointer[func()] }

func (r *reservation) keep(release func()) { r.release.Store(&release) }

func (r *reservation) end() {
	if release := r.release.Swap(nil); release != nil && *release != nil {
		(*release)()
	}
}

type holdsKey struct{}

// holds are a request's room in the quota, and in the memory for lists.
type holds struct{ quota, list reservation }

func withHolds(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		held := &holds{}
		defer held.list.end()
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), holdsKey{}, held)))
		// The write of a request that was cut short may still come about, so its room is left to expire.
		if r.Context().Err() == nil {
			held.quota.end()
		}
	})
}
