package controlplane

import (
	"context"
	"errors"
	"net/http"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/sublet-dev/sublet/internal/pki"
)

// hostTokenGracePeriod is pki.TokenGracePeriod for tokens that the host signs. Nothing makes a kubelet
// replace one early; it does so at 80% of the token's lifetime, and at the latest after 24 hours.
const hostTokenGracePeriod = 24*time.Hour + pki.TokenGracePeriod

type podOriginKey struct{}

// WithPodOrigin marks a request as received on the port that the tenant's pods use.
func WithPodOrigin(ctx context.Context) context.Context {
	return context.WithValue(ctx, podOriginKey{}, true)
}

func hasPodOrigin(ctx context.Context) bool { return ctx.Value(podOriginKey{}) != nil }

// inGracePeriod reports whether the request of ctx may use a pod's token from before the last rotation. Requests from outside
// never may: a former owner can have copied such a token, and would exchange it for a new one.
func (c *Config) inGracePeriod(ctx context.Context, period time.Duration) bool {
	return hasPodOrigin(ctx) && c.Identity.RotatedWithin(period, c.Clock.Now())
}

func isPodBound(response *authenticator.Response) bool {
	return len(response.User.GetExtra()[serviceaccount.PodUIDKey]) > 0
}

// withRetiredTokenKeys lets running pods keep their previous tokens until they have loaded the new ones.
func (c *Cluster) withRetiredTokenKeys(current authenticator.Request) (authenticator.Request, error) {
	if !c.config.Identity.RotatedWithin(pki.TokenGracePeriod, c.config.Clock.Now()) {
		return current, nil
	}
	retired, _, err := c.newAuthenticator(c.config.Identity.RetiredTokenKeys...)
	if err != nil {
		return nil, err
	}
	return authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := current.AuthenticateRequest(r)
		if ok || !c.config.inGracePeriod(r.Context(), pki.TokenGracePeriod) {
			return response, ok, err
		}
		if response, ok, _ := retired.AuthenticateRequest(r); ok && isPodBound(response) {
			return response, true, nil
		}
		return nil, false, err
	}), nil
}

// rejectRevokedTokens wraps the authenticator of a Gateway tenant's tokens. The host signs them, so a rotation revokes them by their issue time.
func (c *Config) rejectRevokedTokens(next authenticator.Token) authenticator.Token {
	return authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		response, ok, err := next.AuthenticateToken(ctx, token)
		if !ok || c.Identity.RotatedAt == 0 || pki.ParseUnverifiedClaims(token).IssuedAt.Time().Unix() >= c.Identity.RotatedAt {
			return response, ok, err
		}
		if isPodBound(response) && c.inGracePeriod(ctx, hostTokenGracePeriod) {
			return response, true, nil
		}
		return nil, false, errors.New("the token was revoked by a rotation of the tenant's credentials")
	})
}

// HasSignedToken reports whether token carries a signature of the tenant's current token key.
func (c *Cluster) HasSignedToken(token string) bool {
	_, verified := c.config.Identity.VerifyToken(token)
	return verified
}
