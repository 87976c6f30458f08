package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Limits bound what one tenant may take of the server. They are not about its pods: see the quota.
type Limits struct {
	// RequestsInFlight is how many API requests are served at once, watches and streams aside.
	// +kubebuilder:default=400
	// +kubebuilder:validation:Minimum=1
	// +optional
	RequestsInFlight int32 `json:"requestsInFlight,omitempty"`

	// Watches is how many watches, followed logs, exec sessions and proxies may be open.
	// +kubebuilder:default=5000
	// +kubebuilder:validation:Minimum=1
	// +optional
	Watches int32 `json:"watches,omitempty"`

	// FairRate is the requests a second that a tenant is slowed to while others are calling
	// too, after a burst of 20 seconds' worth. A write counts as three, and each 8 KiB sent or received as one more.
	// +kubebuilder:default=250
	// +kubebuilder:validation:Minimum=1
	// +optional
	FairRate int32 `json:"fairRate,omitempty"`

	// StoredMiB is the size of all the tenant's objects. The store keeps old versions
	// for ten minutes, so it is also how much may be written in that time, after a burst of twice as much.
	// +kubebuilder:default=512
	// +kubebuilder:validation:Minimum=1
	// +optional
	StoredMiB int32 `json:"storedMiB,omitempty"`

	// Objects is how many objects the tenant may store, with the 200 or so that it starts with.
	// +kubebuilder:default=200000
	// +kubebuilder:validation:Minimum=1
	// +optional
	Objects int32 `json:"objects,omitempty"`

	// CRDs is how many CustomResourceDefinitions it may have.
	// +kubebuilder:default=1000
	// +kubebuilder:validation:Minimum=1
	// +optional
	CRDs int32 `json:"crds,omitempty"`

	// Namespaces is how many a Gateway tenant may have. Each is one on the host.
	// +kubebuilder:default=200
	// +kubebuilder:validation:Minimum=4
	// +optional
	Namespaces int32 `json:"namespaces,omitempty"`

	// StatefulSetReplicas is the most replicas that one StatefulSet may have. Its controller holds every replica
	// in memory, so a replica counts once for each 8 KiB of its pod template and claim templates.
	// +kubebuilder:default=2000
	// +kubebuilder:validation:Minimum=1
	// +optional
	StatefulSetReplicas int32 `json:"statefulSetReplicas,omitempty"`

	// DNSRate is how many DNS queries a second are answered. The rest are refused.
	// +kubebuilder:default=5000
	// +kubebuilder:validation:Minimum=1
	// +optional
	DNSRate int32 `json:"dnsRate,omitempty"`

	// HostWriteRate is how many writes a second are sent to the host, after a burst of
	// five seconds' worth. The rest wait their turn.
	// +kubebuilder:default=500
	// +kubebuilder:validation:Minimum=1
	// +optional
	HostWriteRate int32 `json:"hostWriteRate,omitempty"`
}

// AuditLevel is how much of each request goes into a tenant's audit log.
// +kubebuilder:validation:Enum=None;Metadata;Request;RequestResponse
type AuditLevel string

// Sleep is when a tenant goes to sleep by itself.
type Sleep struct {
	// After puts the tenant to sleep when no user has called it for this long, such as `30m`.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self) >= duration('1s')",message="must be a time of 1s or more in hours, minutes and seconds, such as 30m or 168h"
	// +optional
	After *metav1.Duration `json:"after,omitempty"`

	// IgnoredUsers neither keep the tenant awake nor wake it. A ServiceAccount is
	// `system:serviceaccount:NAMESPACE:NAME`.
	// +optional
	IgnoredUsers []string `json:"ignoredUsers,omitempty"`
}
