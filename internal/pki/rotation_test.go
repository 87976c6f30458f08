package pki

import (
	"bytes"
	"crypto/x509"
	"testing"
	"time"

	"k8s.io/client-go/util/cert"
)

func TestAuthoritiesRenewAndRotate(t *testing.T) {
	must := func(pair Pair, err error) Pair {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return pair
	}
	trusts := func(authority []byte, pair Pair, at time.Time) bool {
		chain, _ := cert.ParseCertsPEM(pair.Cert)
		options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
		options.Roots.AppendCertsFromPEM(authority)
		options.Intermediates.AppendCertsFromPEM(pair.Cert)
		_, err := chain[0].Verify(options)
		return err == nil
	}
	now := time.Now()
	id, err := NewIdentity("a", now)
	if err != nil {
		t.Fatal(err)
	}
	late, later := now.Add(authorityLifetime-time.Hour), now.Add(authorityLifetime+time.Hour)
	first, user := id.CA.Cert, must(id.CA.Client("u", nil, late))
	if err := id.CA.Renew(now); err != nil || !bytes.Equal(id.CA.Cert, first) {
		t.Fatalf("it was renewed early: %v", err)
	}
	if err := id.CA.Renew(late); err != nil || trusts(first, user, later) || !trusts(id.CA.Cert, user, later) {
		t.Fatalf("a renewed authority does not stand for the old one: %v", err)
	}
	first = id.CA.Cert
	for i := range maxBridges {
		err := id.Rotate(later)
		server := must(id.Server([]string{"x"}, later))
		if err != nil || trusts(id.CA.Cert, user, later) || !trusts(first, server, later) || !trusts(id.CA.Cert, server, later) {
			t.Fatalf("after rotation %d: %v", i+1, err)
		}
	}
}
