package pki

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"time"

	"gopkg.in/go-jose/go-jose.v2/jwt"
	"k8s.io/client-go/util/keyutil"
)

// TokenGracePeriod is how long after a rotation a pod can still use its previous token. The kubelet
// takes up to two minutes to update the file, and Kubernetes asks clients to reload it every five.
const TokenGracePeriod = 15 * time.Minute

// maxRetiredTokenKeys bounds the rotations within one grace period that a pod's token outlasts.
const maxRetiredTokenKeys = 5

// rotateTokenKey replaces TokenKey, and keeps its public key in RetiredTokenKeys.
func (id *Identity) rotateTokenKey(now time.Time) error {
	publicKey, err := id.parseTokenPublicKey()
	if err != nil {
		return err
	}
	der, err := x509.MarshalPKIXPublicKey(publicKey)
	if err != nil {
		return err
	}
	next, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	retired := [][]byte{pem.EncodeToMemory(&pem.Block{Type: keyutil.PublicKeyBlockType, Bytes: der})}
	if id.RotatedWithin(TokenGracePeriod, now) {
		retired = append(retired, id.RetiredTokenKeys...)
	}
	id.TokenKey, id.RetiredTokenKeys, id.RotatedAt = next, retired[:min(len(retired), maxRetiredTokenKeys)], now.Unix()
	return nil
}

// RotatedWithin reports whether the last rotation was less than period before now.
func (id *Identity) RotatedWithin(period time.Duration, now time.Time) bool {
	return now.Before(time.Unix(id.RotatedAt, 0).Add(period))
}

// VerifyToken returns the claims of token if the current TokenKey has signed it. It does not validate them.
func (id *Identity) VerifyToken(token string) (claims jwt.Claims, verified bool) {
	parsed, err := jwt.ParseSigned(token)
	if err != nil {
		return claims, false
	}
	publicKey, err := id.parseTokenPublicKey()
	verified = err == nil && parsed.Claims(publicKey, &claims) == nil
	return claims, verified
}

// ParseUnverifiedClaims returns the claims of token without checking its signature. They are empty if token is not a JWT.
func ParseUnverifiedClaims(token string) jwt.Claims {
	var claims jwt.Claims
	if parsed, err := jwt.ParseSigned(token); err == nil && parsed.UnsafeClaimsWithoutVerification(&claims) == nil {
		return claims
	}
	return jwt.Claims{}
}

func (id *Identity) parseTokenPublicKey() (crypto.PublicKey, error) {
	keys, err := keyutil.ParsePublicKeysPEM(id.TokenKey)
	if err != nil {
		return nil, fmt.Errorf("parsing the token signing key: %w", err)
	}
	return keys[0], nil
}
