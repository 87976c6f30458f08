package syncer

import (
	"context"
	"fmt"
	"net/http"

	"golang.org/x/time/rate"
)

type paceKey struct{}

func withPace(ctx context.Context, pace *rate.Limiter) context.Context {
	return context.WithValue(ctx, paceKey{}, pace)
}

// PaceWrites wraps the transport to the host. A write that is made for a tenant waits for that tenant's turn.
func PaceWrites(next http.RoundTripper) http.RoundTripper { return pacedTransport{next} }

type pacedTransport struct{ next http.RoundTripper }

func (t pacedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t pacedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if pace, ok := r.Context().Value(paceKey{}).(*rate.Limiter); ok && r.Method != http.MethodGet {
		if err := pace.Wait(r.Context()); err != nil {
			return nil, fmt.Errorf("the cluster is past spec.limits.hostWriteRate: %w", err)
		}
	}
	return t.next.RoundTrip(r)
}
