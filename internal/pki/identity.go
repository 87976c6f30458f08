package pki

import (
	"time"

	"k8s.io/client-go/util/keyutil"
)

// Identity is the lasting secrets of one cluster. Its JSON is a stored format.
type Identity struct {
	// CA signs the API's serving certificates and its users' certificates.
	CA Pair `json:"ca"`
	// Bridges lead from CA to those that it has replaced, newest first. Each is signed by the one before.
	Bridges [][]byte `json:"bridges,omitempty"`
	// FrontProxyCA signs the certificate that the API shows to aggregated APIs.
	// They believe any user that its holder names, so it must not be CA.
	FrontProxyCA Pair `json:"frontProxyCA"`
	// TokenKey signs ServiceAccount tokens.
	TokenKey []byte `json:"tokenKey"`
	// RetiredTokenKeys are the public keys that TokenKey has replaced, newest first. They are valid for pods only, for TokenGracePeriod.
	RetiredTokenKeys [][]byte `json:"retiredTokenKeys,omitempty"`
	// RotatedAt is the Unix time of the last rotation of TokenKey, or 0.
	RotatedAt int64 `json:"rotatedAt,omitempty"`
	// Generation increases with each rotation.
	Generation int64 `json:"generation,omitempty"`
}

// NewIdentity makes fresh secrets.
func NewIdentity(name string, now time.Time) (id Identity, err error) {
	if id.CA, err = NewAuthority(name, now); err != nil {
		return id, err
	}
	if id.FrontProxyCA, err = NewAuthority("front-proxy-ca", now); err != nil {
		return id, err
	}
	id.TokenKey, err = keyutil.MakeEllipticPrivateKeyPEM()
	return id, err
}
