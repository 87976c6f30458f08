package pki

import (
	"slices"
	"time"
)

// maxBridges is how many rotations a pod can run through, on the authority that it read when it started.
const maxBridges = 5

// Rotate replaces the authority of the tenant's users and servers, and the token key. FrontProxyCA stays: its key identifies the tenant.
func (id *Identity) Rotate(now time.Time) error {
	old, err := id.CA.TLS()
	if err != nil {
		return err
	}
	next, err := NewAuthority(old.Leaf.Subject.CommonName, now)
	if err != nil {
		return err
	}
	parsed, err := next.TLS()
	if err != nil {
		return err
	}
	// The two have one name, so only this tells the bridge from a root.
	parsed.Leaf.AuthorityKeyId = old.Leaf.SubjectKeyId
	bridge, err := certify(parsed.Leaf, parsed.Leaf.PublicKey, &old)
	if err != nil {
		return err
	}
	if err := id.rotateTokenKey(now); err != nil {
		return err
	}
	id.CA, id.Bridges = next, append([][]byte{bridge}, id.Bridges[:min(len(id.Bridges), maxBridges-1)]...)
	return nil
}

// Server issues a certificate that those who trust an earlier authority accept too.
func (id *Identity) Server(hosts []string, now time.Time) (Pair, error) {
	pair, err := id.CA.Server(hosts, now)
	pair.Cert = slices.Concat(append([][]byte{pair.Cert}, id.Bridges...)...)
	return pair, err
}

// Renew gives an authority that is due a new certificate for the same key, so all that it has issued stays good.
func (p *Pair) Renew(now time.Time) error {
	parsed, err := p.TLS()
	if err != nil || now.Before(RenewAt(parsed.Leaf)) {
		return err
	}
	parsed.Leaf.NotAfter, parsed.Leaf.SerialNumber = now.Add(authorityLifetime), nil
	renewed, err := certify(parsed.Leaf, parsed.Leaf.PublicKey, &parsed)
	if err == nil {
		p.Cert = renewed
	}
	return err
}
