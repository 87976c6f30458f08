package controllers

import (
	"context"
	"crypto"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"
	csrparser "k8s.io/kubernetes/pkg/apis/certificates"
	"k8s.io/kubernetes/pkg/controller/certificates"
	"k8s.io/kubernetes/pkg/controller/certificates/authority"
)

// These are kube-controller-manager's defaults. Certificates shorter than shortLifetime get no backdated expiry.
const (
	certificateLifetime = 365 * 24 * time.Hour
	certificateBackdate = 5 * time.Minute
	shortLifetime       = 8 * time.Hour
)

// clientSigner signs for kubernetes.io/kube-apiserver-client; a tenant has no kubelets to sign for. It joins upstream's
// controller and signing policy, because upstream's own signer reads the CA key only from a file.
type clientSigner struct {
	authority authority.CertificateAuthority
	requests  certificatesclient.CertificateSigningRequestInterface
}

func newSigner(ctx context.Context, e *Environment) (runner, error) {
	ca, err := e.Identity.CA.TLS()
	if err != nil {
		return nil, fmt.Errorf("parsing the certificate authority: %w", err)
	}
	signer := &clientSigner{
		authority: authority.CertificateAuthority{Certificate: ca.Leaf, PrivateKey: ca.PrivateKey.(crypto.Signer)},
		requests:  e.Client.CertificatesV1().CertificateSigningRequests(),
	}
	return certificates.NewCertificateController(ctx, "csrsigning-kube-apiserver-client", e.Client, e.Informers.Certificates().V1().CertificateSigningRequests(), signer.signRequest), nil
}

// signRequest receives a copy of each request that has no certificate yet.
func (s *clientSigner) signRequest(ctx context.Context, request *certificatesv1.CertificateSigningRequest) (err error) {
	if request.Spec.SignerName != certificatesv1.KubeAPIServerClientSignerName || !certificates.IsCertificateRequestApproved(request) ||
		certificates.HasTrueCondition(request, certificatesv1.CertificateFailed) {
		return nil
	}
	if invalid := validateClientUsages(request.Spec.Usages); invalid != nil {
		request.Status.Conditions = append(request.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateFailed, Status: corev1.ConditionTrue, Reason: "SignerValidationFailure", Message: invalid.Error(), LastUpdateTime: metav1.Now(),
		})
	} else if request.Status.Certificate, err = s.issueCertificate(&request.Spec); err != nil {
		return fmt.Errorf("signing CertificateSigningRequest %q: %w", request.Name, err)
	}
	_, err = s.requests.UpdateStatus(ctx, request, metav1.UpdateOptions{})
	return err
}

// issueCertificate relies on API validation for the lower bound of spec.ExpirationSeconds, ten minutes.
func (s *clientSigner) issueCertificate(spec *certificatesv1.CertificateSigningRequestSpec) ([]byte, error) {
	parsed, err := csrparser.ParseCSR(spec.Request)
	if err != nil {
		return nil, err
	}
	policy := authority.PermissiveSigningPolicy{TTL: certificateLifetime, Usages: spec.Usages, Backdate: certificateBackdate, Short: shortLifetime}
	if spec.ExpirationSeconds != nil {
		policy.TTL = min(policy.TTL, csr.ExpirationSecondsToDuration(*spec.ExpirationSeconds))
	}
	der, err := s.authority.Sign(parsed.Raw, policy)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: der}), nil
}

func validateClientUsages(usages []certificatesv1.KeyUsage) error {
	allowed := []certificatesv1.KeyUsage{certificatesv1.UsageClientAuth, certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment}
	for _, usage := range usages {
		if !slices.Contains(allowed, usage) {
			return fmt.Errorf("spec.usages has %q; a client certificate allows only %q", usage, allowed)
		}
	}
	if !slices.Contains(usages, certificatesv1.UsageClientAuth) {
		return fmt.Errorf("spec.usages must include %q", certificatesv1.UsageClientAuth)
	}
	return nil
}
