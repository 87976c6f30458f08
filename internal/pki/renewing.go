package pki

import (
	"crypto/tls"
	"sync"
	"time"

	"k8s.io/utils/clock"
)

// Renewing is a certificate that is issued on first use, and again when it is due.
type Renewing struct {
	clock clock.PassiveClock
	issue func(now time.Time) (Pair, error)

	mu     sync.Mutex
	pair   Pair
	parsed *tls.Certificate
}

// NewRenewing returns a certificate that issue makes.
func NewRenewing(clock clock.PassiveClock, issue func(now time.Time) (Pair, error)) *Renewing {
	return &Renewing{clock: clock, issue: issue}
}

// TLS returns the certificate for a server.
func (r *Renewing) TLS() (*tls.Certificate, error) {
	_, certificate, err := r.Current()
	return certificate, err
}

// Current returns the certificate in both forms.
func (r *Renewing) Current() (Pair, *tls.Certificate, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := r.clock.Now(); r.parsed == nil || !now.Before(RenewAt(r.parsed.Leaf)) {
		pair, err := r.issue(now)
		if err != nil {
			return Pair{}, nil, err
		}
		parsed, err := pair.TLS()
		if err != nil {
			return Pair{}, nil, err
		}
		r.pair, r.parsed = pair, &parsed
	}
	return r.pair, r.parsed, nil
}
