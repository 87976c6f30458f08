package tenant

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/pki"
)

// identityAnnotation is on a Tenant that was created from a backup, and so has another UID than the backup says.
const identityAnnotation = "sublet.dev/identity"

// fingerprintIdentity hashes the front-proxy CA's key, which no rotation, renewal or restore changes.
func fingerprintIdentity(identity pki.Identity) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(append([]byte(identityAnnotation), identity.FrontProxyCA.Key...)))
}

// readLiveRecord returns nil if neither the store nor a Dedicated tenant's orders have the tenant's record.
func (r *Reconciler) readLiveRecord(ctx context.Context, tenant *v1alpha1.Tenant) (*record, error) {
	stored, err := readRecord(ctx, r.Store.Space(tenant.UID))
	if err != nil || stored != nil || !r.delegates(tenant) {
		return stored, err
	}
	return (&scope{Reconciler: r, tenant: tenant}).recordFromOrders(ctx)
}

// isSameTenant reports whether the live tenant is the one that a backup has under savedUID. Either record may be nil.
func (r *Reconciler) isSameTenant(ctx context.Context, live *v1alpha1.Tenant, liveRecord *record, savedUID types.UID, savedRecord *record) (bool, error) {
	switch {
	case live.UID == savedUID:
		return true, nil
	case savedRecord == nil:
		return false, nil
	case liveRecord != nil:
		return bytes.Equal(liveRecord.Identity.FrontProxyCA.Key, savedRecord.Identity.FrontProxyCA.Key), nil
	case metav1.HasAnnotation(live.ObjectMeta, identityAnnotation):
		return live.Annotations[identityAnnotation] == fingerprintIdentity(savedRecord.Identity), nil
	}
	// The store is lost, and the backup or the Tenant is from a release that recorded no identity.
	s := &scope{Reconciler: r, tenant: live}
	if matches, err := s.hasKubeconfigOf(ctx, savedRecord); err != nil || matches || savedUID != "" {
		return matches, err
	}
	return s.hasServicesOf(ctx, savedRecord)
}

// hasKubeconfigOf reports whether the kubeconfig on the host trusts the CA of saved.
func (s *scope) hasKubeconfigOf(ctx context.Context, saved *record) (bool, error) {
	secret := &corev1.Secret{}
	if err := s.Live.Get(ctx, client.ObjectKey{Namespace: s.tenant.HostNamespaceName(), Name: v1alpha1.KubeconfigSecret}, secret); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	config, err := clientcmd.Load(secret.Data[v1alpha1.KubeconfigKey])
	if err != nil {
		return false, fmt.Errorf("reading Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}
	cluster := config.Clusters[s.tenant.Name]
	if cluster == nil || s.tenant.Status.HostNamespace == "" {
		return false, nil
	}
	_, mismatch := tls.X509KeyPair(cluster.CertificateAuthorityData, saved.Identity.CA.Key) // A renewed certificate has the same key.
	return mismatch == nil, nil
}

// hasServicesOf reports whether the host Services of the API and DNS have the randomly allocated addresses in saved.
// Unlike the CA, those outlast a rotation.
func (s *scope) hasServicesOf(ctx context.Context, saved *record) (bool, error) {
	apiKey := client.ObjectKey{Namespace: s.tenant.HostNamespaceName(), Name: v1alpha1.APIService}
	dnsKey := client.ObjectKey{Namespace: s.tenant.HostNamespaceName(), Name: v1alpha1.DNSService}
	if s.isGateway() {
		view := s.names().View
		apiKey = client.ObjectKey{Namespace: view.HostNamespace(metav1.NamespaceDefault), Name: "kubernetes"}
		dnsKey = client.ObjectKey{Namespace: view.HostNamespace(metav1.NamespaceSystem), Name: "kube-dns"}
	}
	for key, expected := range map[client.ObjectKey]netip.Addr{apiKey: saved.API.ClusterIP, dnsKey: saved.DNS.ClusterIP} {
		service := &corev1.Service{}
		err := s.Live.Get(ctx, key, service)
		if apierrors.IsNotFound(err) || err == nil && service.Spec.ClusterIP != expected.String() {
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	return s.tenant.Status.HostNamespace != "", nil
}

// HasOtherTenants reports whether the host has a Tenant that is not from a backup. savedUIDs has the backup's tenants by name, with an empty UID if it lacks that.
func (r *Reconciler) HasOtherTenants(ctx context.Context, savedUIDs map[string]types.UID) (bool, error) {
	tenants := &v1alpha1.TenantList{}
	if err := r.Live.List(ctx, tenants); err != nil {
		return false, err
	}
	for _, live := range tenants.Items {
		uid, isSaved := savedUIDs[live.Name]
		if !isSaved || uid != "" && uid != live.UID && live.Annotations[identityAnnotation] == "" {
			return true, nil
		}
	}
	return false, nil
}
