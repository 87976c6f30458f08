package cli

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509/pkix"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"
	"k8s.io/client-go/util/keyutil"

	"github.com/sublet-dev/sublet/internal/pki"
)

// The tenant's signer gives no shorter or longer life.
const shortestLife, longestLife = 10 * time.Minute, 365 * 24 * time.Hour

// issue has a tenant's own API sign a certificate, so the authority's key stays in the server.
func issue(ctx context.Context, admin *clientcmdapi.Config, user string, groups []string, life time.Duration) (pair pki.Pair, _ error) {
	config, err := clientcmd.NewDefaultClientConfig(*admin, nil).ClientConfig()
	if err != nil {
		return pair, err
	}
	tenant, clientErr := kubernetes.NewForConfig(config)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err := cmp.Or(clientErr, err); err != nil {
		return pair, err
	}
	var keyErr error
	pair.Key, keyErr = keyutil.MarshalPrivateKeyToPEM(key)
	request, err := cert.MakeCSR(key, &pkix.Name{CommonName: user, Organization: groups}, nil, nil)
	if err := cmp.Or(keyErr, err); err != nil {
		return pair, err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	requests := tenant.CertificatesV1().CertificateSigningRequests()
	made, err := requests.Create(ctx, &certificatesv1.CertificateSigningRequest{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "kubeconfig-"},
		Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: request, SignerName: certificatesv1.KubeAPIServerClientSignerName, ExpirationSeconds: csr.DurationToExpirationSeconds(life),
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return pair, err
	}
	made.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "SubletKubeconfig"}}
	if _, err := requests.UpdateApproval(ctx, made.Name, made, metav1.UpdateOptions{}); err != nil {
		return pair, err
	}
	pair.Cert, err = csr.WaitForCertificate(ctx, tenant, made.Name, made.UID)
	return pair, err
}
