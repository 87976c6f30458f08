package translate

import (
	"net/netip"
	"slices"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// Tenant is where one tenant's objects go, and what the admin has granted it.
// The server sends it to Dedicated pods of other releases, so its JSON keys and those of its fields must not change.
type Tenant struct {
	Name          string              `json:"Name"`
	UID           types.UID           `json:"UID"`
	HostNamespace string              `json:"HostNamespace"`
	Spec          v1alpha1.TenantSpec `json:"Spec"`
	// View is set for a Gateway tenant.
	View View `json:"View"`
	// Salt is a secret, which keeps the tenant from guessing the node behind an alias.
	Salt string `json:"Salt"`
	// API and DNS are the tenant's own servers.
	API Server `json:"API"`
	DNS Server `json:"DNS"`
	// HostRanges are the public addresses of the host's nodes, pods, Services and API.
	HostRanges []netip.Prefix `json:"HostRanges"`
	// Network is absent in the orders of a server of an earlier release.
	Network HostNetwork `json:"Network,omitzero"`
	// HostServices are those that the admin has opened.
	HostServices []HostService `json:"HostServices"`
	// Standalone says that the host namespace is not the tenant's alone.
	Standalone bool `json:"Standalone"`
	// Sharing is what the admin shares of the host.
	Sharing Sharing `json:"Sharing"`
	// HelperImage has a shell, awk and nc.
	HelperImage string `json:"HelperImage"`
}

// Server is a host Service, and where it leads.
type Server struct {
	ClusterIP netip.Addr     `json:"ClusterIP"`
	Target    netip.AddrPort `json:"Target"`
	// InPod says that the target is the server's pod, whose address changes, and which some network plugins know only by its labels.
	InPod bool `json:"InPod"`
	// Own says that it is the tenant's own control plane, in its host namespace.
	Own bool `json:"Own"`
}

// HostService is a Service of the host's, and for one with no selector its endpoints.
type HostService struct {
	*corev1.Service
	Slices []discoveryv1.EndpointSlice `json:"Slices"`
}

// Grants reports whether the admin's list of classes has one. An empty list has the host's default.
func Grants(listed []string, class string, isDefault bool) bool {
	return slices.Contains(listed, class) || slices.Contains(listed, "*") || len(listed) == 0 && isDefault
}

// IsGateway reports whether the tenant's objects are the host's own.
func (t *Tenant) IsGateway() bool { return t.View.ID != "" }

// WriteRate is how fast writes may go to the host. Five seconds' worth can be saved up.
func (t *Tenant) WriteRate() (limit rate.Limit, burst int) {
	perSecond := int(t.Spec.Limits.HostWriteRate)
	return rate.Limit(perSecond), 5 * perSecond
}

// Syncs reports whether the admin lets a kind reach the host.
func (t *Tenant) Syncs(kind v1alpha1.SyncedKind) bool {
	return !slices.Contains(t.Spec.Sync.Disabled, kind)
}

// OwnScheduler reports whether the tenant places its own pods.
func (t *Tenant) OwnScheduler() bool { return t.Spec.Nodes.Scheduler == v1alpha1.SchedulerTenant }
