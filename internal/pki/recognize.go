package pki

import (
	"crypto/x509"
	"net/http"
	"strings"
	"time"

	"gopkg.in/go-jose/go-jose.v2/jwt"
)

// Recognize names the user of a request whose certificate or token this identity has
// signed. It cannot know whether a token has been revoked, so it is no ground for access.
func (id *Identity) Recognize(r *http.Request, now time.Time) (user string, ok bool) {
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		options := x509.VerifyOptions{Roots: x509.NewCertPool(), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
		options.Roots.AppendCertsFromPEM(id.CA.Cert)
		if _, err := r.TLS.PeerCertificates[0].Verify(options); err == nil {
			return r.TLS.PeerCertificates[0].Subject.CommonName, true
		}
	}
	_, bearer, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	claims, verified := id.VerifyToken(bearer)
	return claims.Subject, verified && claims.Validate(jwt.Expected{Time: now}) == nil
}
