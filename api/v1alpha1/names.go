package v1alpha1

import "encoding/json"

// These names stand on host objects, so they are a stored format.
const (
	// TenantLabel holds the Tenant's name, on every host object made for it.
	TenantLabel = "sublet.dev/tenant"
	// ComponentLabel marks the host objects that make up a tenant's cluster, as
	// opposed to copies of the tenant's own objects.
	ComponentLabel = "sublet.dev/component"
	// TenantUIDAnnotation says which Tenant a host namespace was made for.
	TenantUIDAnnotation = "sublet.dev/tenant-uid"
	// AsleepAnnotation is on a Tenant while it sleeps. Adding it puts the tenant to
	// sleep, and taking it off wakes it.
	AsleepAnnotation = "sublet.dev/asleep"
	// AllowDeletionAnnotation lets a tenant's host namespace, or SystemNamespace, be deleted.
	AllowDeletionAnnotation = "sublet.dev/allow-deletion"

	// SystemNamespace is the host namespace for the server's own objects.
	SystemNamespace = "sublet-system"
	// QuotaName names the ResourceQuota that shows a tenant its quota in each of its
	// namespaces, and the one that backs it up in its host namespace.
	QuotaName = "sublet"
	// Finalizer keeps a Tenant until its host namespace and its data are gone.
	Finalizer = "sublet.dev/cleanup"

	// KubeconfigSecret is the Secret in a tenant's host namespace with its admin kubeconfig.
	KubeconfigSecret = "sublet-kubeconfig"
	// KubeconfigKey is the kubeconfig's key in that Secret.
	KubeconfigKey = "config"
	// APIService is the host Service through which a tenant's pods reach its API.
	APIService = "sublet-api"
	// DNSService is the host Service through which a tenant's pods reach its DNS.
	DNSService = "sublet-dns"
)

// Audience is that of tokens for a tenant's API.
const Audience = "https://kubernetes.default.svc.cluster.local"

// MaxNameLength leaves room for the prefix of the default host namespace.
const MaxNameLength = 56

// HostNamespaceName is the host namespace that holds the tenant's pods.
func (t *Tenant) HostNamespaceName() string {
	if name := t.Spec.HostNamespace.Name; name != "" {
		return name
	}
	return "sublet-" + t.Name
}

// SleepPatch is the merge patch that puts a Tenant to sleep as of a time, or with nil wakes it.
func SleepPatch(since *string) ([]byte, error) { return AnnotationPatch(AsleepAnnotation, since) }

// AnnotationPatch is the merge patch that sets an annotation, or with nil takes it off.
func AnnotationPatch(key string, value *string) ([]byte, error) {
	return json.Marshal(map[string]map[string]map[string]*string{"metadata": {"annotations": {key: value}}})
}
