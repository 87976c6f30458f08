package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Tenant is a Kubernetes cluster whose pods run on this one. An empty spec is valid.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:selectablefield:JSONPath=`.spec.template`
// +kubebuilder:selectablefield:JSONPath=`.spec.owner`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Mode",type=string,JSONPath=`.spec.mode`
// +kubebuilder:printcolumn:name="Host Namespace",type=string,JSONPath=`.status.hostNamespace`
// +kubebuilder:printcolumn:name="Usage",type=string,JSONPath=`.status.quota.summary`
// +kubebuilder:printcolumn:name="Last Used",type=date,JSONPath=`.status.lastUsed`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Template",type=string,priority=1,JSONPath=`.spec.template`
// +kubebuilder:printcolumn:name="Owner",type=string,priority=1,JSONPath=`.spec.owner`
// +kubebuilder:printcolumn:name="Version",type=string,priority=1,JSONPath=`.status.kubernetesVersion`
// +kubebuilder:printcolumn:name="Endpoint",type=string,priority=1,JSONPath=`.status.endpoint`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 56 && !self.metadata.name.contains('.')",message="a Tenant's name has at most 56 characters and no dots"
type Tenant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the host's admin grants the tenant.
	// +kubebuilder:default={}
	// +optional
	Spec TenantSpec `json:"spec,omitzero"`
	// Status is what the server has made of it.
	// +kubebuilder:default={observedGeneration: 0}
	// +optional
	Status TenantStatus `json:"status,omitzero"`
}

// TenantSpec is what the host's admin grants a tenant.
// +kubebuilder:validation:XValidation:rule="!has(self.mode) || self.mode != 'Gateway' || !(has(self.sleep) && has(self.sleep.after) || has(self.sync) || has(self.workloadIdentities))",message="sleep, sync and workloadIdentities need mode: Virtual or Dedicated"
// +kubebuilder:validation:XValidation:rule="!has(self.mode) || self.mode != 'Gateway' || self.nodes.scheduler == 'Host' && !(has(self.nodes.obfuscate) && self.nodes.obfuscate)",message="nodes.scheduler: Tenant and nodes.obfuscate need mode: Virtual or Dedicated"
// +kubebuilder:validation:XValidation:rule="!has(self.mode) || self.mode != 'Gateway' || !has(self.classes) || !(has(self.classes.snapshot) || has(self.classes.gateway) || has(self.classes.ownRuntimes))",message="classes.snapshot, classes.gateway and classes.ownRuntimes need mode: Virtual or Dedicated; see hostCRDs"
// +kubebuilder:validation:XValidation:rule="!has(self.ttl) || !has(self.protected) || !self.protected",message="a protected Tenant cannot have a ttl"
// +kubebuilder:validation:XValidation:rule="!has(self.dedicated) || self.mode == 'Dedicated'",message="dedicated needs mode: Dedicated"
// +kubebuilder:validation:XValidation:rule="self.?dedicated.?storage.?ephemeral.orValue(false) == oldSelf.?dedicated.?storage.?ephemeral.orValue(false) || has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false)",message="dedicated.storage.ephemeral cannot be changed"
// +kubebuilder:validation:XValidation:rule="!has(self.mode) || self.mode == oldSelf.mode || has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false)",message="a Tenant's mode cannot be changed",fieldPath=".mode"
// +kubebuilder:validation:XValidation:rule="!has(self.network) || self.network.clusterDomain == oldSelf.network.clusterDomain || has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false)",message="the cluster domain cannot be changed",fieldPath=".network.clusterDomain"
// +kubebuilder:validation:XValidation:rule="!has(self.template) || self.?templateApplied.orValue(false) || has(oldSelf.template) && !oldSelf.?templateApplied.orValue(false)",message="a Tenant that has started needs templateApplied: true beside its template"
// +kubebuilder:validation:XValidation:rule="!has(self.overrides) || has(self.template)",message="overrides needs a template"
type TenantSpec struct {
	// Template names a TenantTemplate, from which the server fills in the rest of this spec. Only
	// `overrides`, `owner`, `hostNamespace.name` and `access.rotation` stay the Tenant's own.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=253
	// +optional
	Template string `json:"template,omitempty"`
	// Overrides has the fields of this spec that differ from the template, as a JSON merge patch.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Overrides *runtime.RawExtension `json:"overrides,omitempty"`
	// TemplateApplied is set by the server once it has filled in the spec. Until then nothing starts.
	// +optional
	TemplateApplied bool `json:"templateApplied,omitempty"`
	// Owner is a user of the host, who may get the tenant's kubeconfig, and sleep, wake, rotate and delete it.
	// +kubebuilder:validation:MinLength=1
	// +optional
	Owner string `json:"owner,omitempty"`

	// Mode is the kind of cluster. A Virtual tenant has its own API, RBAC, CRDs and
	// controllers, inside the shared server. A Dedicated tenant has the same in a pod of its
	// own. A Gateway tenant has a private view of the host's API. It cannot be changed.
	// +kubebuilder:default=Virtual
	// +optional
	Mode Mode `json:"mode,omitempty"`
	// Dedicated describes the pod of a Dedicated tenant's control plane.
	// +optional
	Dedicated Dedicated `json:"dedicated,omitzero"`

	// HostNamespace describes the host namespace that Sublet makes for the tenant's pods.
	// +kubebuilder:default={}
	// +optional
	HostNamespace HostNamespace `json:"hostNamespace,omitzero"`
	// Quota limits the sum over all the tenant's namespaces, under the keys of a
	// ResourceQuota. The server's default limits apply to the resources that it does not name.
	// +optional
	Quota Quota `json:"quota,omitempty"`

	// Unlimited lists the keys of the server's default quota that do not apply to this tenant, such as `pods`.
	// +kubebuilder:validation:MaxItems=128
	// +optional
	Unlimited []corev1.ResourceName `json:"unlimited,omitempty"`

	// ContainerDefaults are given to containers that leave out a request or a limit that the quota names.
	// +kubebuilder:default={requests: {cpu: "100m", memory: "128Mi"}, limits: {cpu: "1", memory: "512Mi"}}
	// +optional
	ContainerDefaults ContainerDefaults `json:"containerDefaults,omitzero"`

	// Limits bound what the tenant may take of the server.
	// +kubebuilder:default={}
	// +optional
	Limits Limits `json:"limits,omitzero"`

	// Audit is how much of each request goes into the tenant's audit log, on the server.
	// Secrets and tokens are never logged beyond Metadata.
	// +kubebuilder:default=None
	// +optional
	Audit AuditLevel `json:"audit,omitempty"`

	// Sleep is when the tenant goes to sleep by itself. By default it never does.
	// +optional
	Sleep Sleep `json:"sleep,omitzero"`

	// TTL deletes the tenant, with its volumes, this long after it was created, such as `72h`.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self) >= duration('1s')",message="must be a time of 1s or more in hours, minutes and seconds, such as 30m or 168h"
	// +optional
	TTL *metav1.Duration `json:"ttl,omitempty"`

	// Protected keeps the Tenant, and so its volumes, from being deleted until this is taken off.
	// +optional
	Protected bool `json:"protected,omitempty"`

	// Access is who may call the tenant's API, beside the holders of its kubeconfig.
	// +optional
	Access Access `json:"access,omitzero"`

	// Isolation is the walls around the tenant's pods. The tenant cannot relax them.
	// +kubebuilder:default={}
	// +optional
	Isolation Isolation `json:"isolation,omitzero"`
	// Network is how the tenant's Services are named and reached.
	// +kubebuilder:default={}
	// +optional
	Network Network `json:"network,omitzero"`
	// Classes are the host's classes that the tenant sees and may use.
	// +optional
	Classes Classes `json:"classes,omitzero"`
	// Nodes is what the tenant sees of the host's nodes.
	// +kubebuilder:default={show: InUse, scheduler: Host}
	// +optional
	Nodes Nodes `json:"nodes,omitzero"`
	// Placement pins the tenant's pods to a pool of nodes.
	// +optional
	Placement Placement `json:"placement,omitzero"`
	// Sync chooses what reaches the host.
	// +optional
	Sync Sync `json:"sync,omitzero"`
	// HostCRDs names the host's CRDs that the tenant may use. Its objects reach the host by
	// the rules in sync.rules, or by built-in ones. A Gateway tenant has no rules, so operators
	// act on whatever its objects name, and it may read those that are cluster-scoped.
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=253
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9-]+(\.[a-z0-9-]+){2,}$`
	// +kubebuilder:validation:items:XValidation:rule="!self.endsWith('.sublet.dev')",message="these are Sublet's own, or other tenants'"
	// +optional
	HostCRDs []string `json:"hostCRDs,omitempty"`

	// WorkloadIdentities maps a tenant's ServiceAccount, as NAMESPACE/NAME, to one that
	// the admin has made in the host namespace. Its pods then run as that one on the
	// host, and get the cloud identity that goes with it.
	// +optional
	WorkloadIdentities map[string]string `json:"workloadIdentities,omitempty"`

	// Batteries are applied in the tenant in this order, before it is Ready and whenever they change.
	// +kubebuilder:validation:MaxItems=64
	// +listType=map
	// +listMapKey=name
	// +optional
	Batteries []Battery `json:"batteries,omitempty"`
	// Exports make the tenant a deployment target of Argo CD, Flux or Cluster API on the host.
	// +kubebuilder:validation:MaxItems=8
	// +kubebuilder:validation:XValidation:rule="self.all(a, self.exists_one(b, a.__namespace__ == b.__namespace__ && (a.format == 'ArgoCD') == (b.format == 'ArgoCD')))",message="two of these would be the same Secret; Flux also reads the format ClusterAPI"
	// +optional
	Exports []Export `json:"exports,omitempty"`
}

// ContainerDefaults are given to containers that leave out what a quota names.
type ContainerDefaults struct {
	// Requests are for a quota on requests, such as `cpu` or `requests.memory`.
	// +optional
	Requests corev1.ResourceList `json:"requests,omitempty"`

	// Limits are for a quota on limits. A container's request raises its limit.
	// +optional
	Limits corev1.ResourceList `json:"limits,omitempty"`
}

// Mode is the kind of cluster that a tenant gets.
// +kubebuilder:validation:Enum=Virtual;Dedicated;Gateway
type Mode string

// The modes.
const (
	ModeVirtual   Mode = "Virtual"
	ModeDedicated Mode = "Dedicated"
	ModeGateway   Mode = "Gateway"
)

// HostNamespace describes a tenant's namespace on the host.
// +kubebuilder:validation:XValidation:rule="has(self.name) == has(oldSelf.name) && (!has(self.name) || self.name == oldSelf.name)",message="the host namespace's name cannot be changed"
type HostNamespace struct {
	// Name defaults to sublet-NAME. The namespace must not exist yet, and is deleted
	// with the Tenant. It cannot be changed.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +optional
	Name string `json:"name,omitempty"`
	// Labels are kept on the namespace, for the host's policies and cost reports.
	// +kubebuilder:validation:MaxProperties=64
	// +kubebuilder:validation:XValidation:rule="self.all(k, !k.startsWith('sublet.dev/') && !k.startsWith('pod-security.kubernetes.io/enforce'))",message="Sublet sets the sublet.dev/ and pod-security.kubernetes.io/enforce labels; use spec.isolation.podSecurity"
	// +optional
	Labels map[string]string `json:"labels,omitempty"`
}

// Isolation is the walls around a tenant's pods.
type Isolation struct {
	// PodSecurity is the Pod Security level that every pod must meet. A tenant with
	// privileged pods can take over the nodes that they run on.
	// +kubebuilder:default=baseline
	// +optional
	PodSecurity PodSecurityLevel `json:"podSecurity,omitempty"`
	// Network is where the tenant's pods may connect. Isolated allows the tenant's own
	// pods, API and DNS, and public addresses, and keeps other tenants' pods out; pods stay
	// Pending unless the host enforces NetworkPolicies. Open allows all but isolated tenants' pods.
	// +kubebuilder:default=Isolated
	// +optional
	Network NetworkIsolation `json:"network,omitempty"`
	// AllowedRanges are CIDRs that isolated pods may reach as well, and that the
	// tenant's Endpoints may name.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=43
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",message="must be a CIDR, such as 10.1.0.0/16"
	// +optional
	AllowedRanges []string `json:"allowedRanges,omitempty"`

	// AllowedServices are host Services, as NAMESPACE/NAME, that isolated pods may reach
	// as well. The tenant's DNS knows each as `NAME.NAMESPACE.host`.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:Pattern=`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?/[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`
	// +optional
	AllowedServices []string `json:"allowedServices,omitempty"`

	// TrustCachedImages keeps each pod's imagePullPolicy where kubelets are older than 1.35, and so do not
	// verify pull credentials. The tenant can then run any image that is cached on a node, including another tenant's.
	// +optional
	TrustCachedImages bool `json:"trustCachedImages,omitempty"`
}

// PodSecurityLevel is a level of the Pod Security Standards.
// +kubebuilder:validation:Enum=privileged;baseline;restricted
type PodSecurityLevel string

// NetworkIsolation says where a tenant's pods may connect.
// +kubebuilder:validation:Enum=Isolated;Open
type NetworkIsolation string

// The kinds of network isolation.
const (
	NetworkIsolated NetworkIsolation = "Isolated"
	NetworkOpen     NetworkIsolation = "Open"
)

// TenantStatus is what the server has made of a Tenant.
type TenantStatus struct {
	// ObservedGeneration is that of the spec that the server last looked at.
	// +optional
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// Conditions holds Ready, and others for the parts in use. Their messages name the cause when something is wrong.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// HostNamespace holds the tenant's pods and the Secret sublet-kubeconfig. It is set
	// once the tenant has data in the server's store.
	// +optional
	HostNamespace string `json:"hostNamespace,omitempty"`
	// Endpoint is the URL in the tenant's kubeconfig.
	// +optional
	Endpoint string `json:"endpoint,omitempty"`
	// PortForward says that only a port-forward leads to the endpoint, as `sublet connect` and `sublet forward` make.
	// +optional
	PortForward bool `json:"portForward,omitempty"`

	// KubernetesVersion is the version of the tenant's API.
	// +optional
	KubernetesVersion string `json:"kubernetesVersion,omitempty"`

	// Quota is the tenant's quota, and how much of it is taken.
	// +optional
	Quota QuotaUsage `json:"quota,omitzero"`

	// LastUsed is when a user last called the tenant's API, to within a minute.
	// +optional
	LastUsed *metav1.Time `json:"lastUsed,omitempty"`
}

// ConditionReady is true while the tenant's API answers and its pods are synced.
const ConditionReady = "Ready"

// ConditionNetworkIsolated is true while the tenant is isolated, and the host has been seen to enforce NetworkPolicies.
const ConditionNetworkIsolated = "NetworkIsolated"

// These conditions are only on Tenants that they apply to.
const (
	// ConditionStalled is true while the tenant is not Ready and needs someone to step in.
	ConditionStalled = "Stalled"
	// ConditionTemplateApplied is true while the spec follows the template.
	ConditionTemplateApplied = "TemplateApplied"
	// ConditionProvisioned is true once all batteries are applied.
	ConditionProvisioned = "Provisioned"
	// ConditionExported is true while all exports are written.
	ConditionExported = "Exported"
	// ConditionStoreRolledBack is true for a week after the tenant has started on an older copy of its store.
	ConditionStoreRolledBack = "StoreRolledBack"
)

// ReasonProbeFailed says that the pod that tests NetworkPolicies has not reached the server.
const ReasonProbeFailed = "ProbeFailed"

// The reasons of the Ready condition.
const (
	ReasonRunning        = "Running"
	ReasonAsleep         = "Asleep"
	ReasonStarting       = "Starting"
	ReasonNoTemplate     = "NoTemplate"
	ReasonProvisioning   = "Provisioning"
	ReasonBatteryFailed  = "BatteryFailed"
	ReasonInvalid        = "Invalid"
	ReasonRetrying       = "Retrying"
	ReasonNamespaceTaken = "NamespaceTaken"
	ReasonStoreMissing   = "StoreMissing"
	ReasonRestoring      = "Restoring"
	ReasonDeleting       = "Deleting"
)

// TenantList is a list of Tenants.
//
// +kubebuilder:object:root=true
type TenantList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Tenant `json:"items"`
}
