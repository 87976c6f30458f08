package v1alpha1

import corev1 "k8s.io/api/core/v1"

// WithdrawnAnnotation marks a host Service or SharedLoadBalancer that has lost its load balancer with a revoked grant.
// On a Service it holds the fields that restore the load balancer.
const WithdrawnAnnotation = "sublet.dev/withdrawn"

// Network is how a tenant's Services are named and reached.
type Network struct {
	// ClusterDomain ends the DNS names of the tenant's Services. It cannot be changed.
	// +kubebuilder:default=cluster.local
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`
	// +optional
	ClusterDomain string `json:"clusterDomain,omitempty"`
	// LoadBalancers lets Services of type LoadBalancer get one from the host. Without
	// it they stay pending.
	// +optional
	LoadBalancers bool `json:"loadBalancers,omitempty"`
	// SharedLoadBalancers gives the tenant the SharedLoadBalancer API, and Services of the class `sublet.dev/shared`.
	// +optional
	SharedLoadBalancers *SharedLoadBalancers `json:"sharedLoadBalancers,omitempty"`

	// Hosts, if set, are the only host names that the tenant's Ingresses and routes may
	// use. `*.example.com` covers all names below it, and `*` also covers rules with no host.
	// Removing a name withdraws the Ingresses and routes that use it.
	// +optional
	Hosts []string `json:"hosts,omitempty"`
	// Annotations are keys that pass from Services and Ingresses to their host copies,
	// beside the built-in list. A key that ends in `*` is a prefix. An object is denied if it has
	// an annotation that restricts access and does not pass.
	// +optional
	Annotations []string `json:"annotations,omitempty"`
}

// SharedLoadBalancers is a tenant's part of a LoadBalancerPool.
type SharedLoadBalancers struct {
	// Pool takes the tenant's new claims.
	// +kubebuilder:default=default
	// +optional
	Pool string `json:"pool,omitempty"`

	// AllServices also sends it the Services of type LoadBalancer that name no class.
	// +optional
	AllServices bool `json:"allServices,omitempty"`

	// MaxPorts is how many the tenant may hold in all.
	// +kubebuilder:default=20
	// +kubebuilder:validation:Minimum=1
	// +optional
	MaxPorts int32 `json:"maxPorts,omitempty"`
}

// Classes are the host's classes that a tenant sees and may use. `*` stands for all of a kind.
type Classes struct {
	// Storage lists StorageClasses. If it is empty, the tenant gets the host's default.
	// +optional
	Storage []string `json:"storage,omitempty"`
	// Snapshot lists VolumeSnapshotClasses. Listing any gives the tenant the VolumeSnapshot API.
	// +optional
	Snapshot []string `json:"snapshot,omitempty"`
	// Ingress lists IngressClasses. If it is empty, the tenant gets the host's default, or its only one.
	// GKE's `gce`, `gce-internal` and `gce-regional-external` need no IngressClass on the host.
	// +optional
	Ingress []string `json:"ingress,omitempty"`
	// Gateway lists GatewayClasses. Listing any gives the tenant Gateways, HTTPRoutes and GRPCRoutes.
	// +optional
	Gateway []string `json:"gateway,omitempty"`
	// Runtime lists RuntimeClasses.
	// +optional
	Runtime []string `json:"runtime,omitempty"`
	// OwnRuntimes lets pods name a RuntimeClass that the tenant has made. They run with
	// the host's default runtime.
	// +optional
	OwnRuntimes bool `json:"ownRuntimes,omitempty"`
	// Priority lists PriorityClasses. Pods of any other class run at the host's default priority.
	// +optional
	Priority []string `json:"priority,omitempty"`
	// Device lists DeviceClasses, for resource claims.
	// +optional
	Device []string `json:"device,omitempty"`
}

// Nodes is what a tenant sees of the host's nodes.
// +kubebuilder:validation:XValidation:rule="(self.show == 'Selected') == has(self.selector)",message="selector goes with show: Selected"
// +kubebuilder:validation:XValidation:rule="self.scheduler == 'Host' || self.show in ['Selected', 'All'] && !(has(self.obfuscate) && self.obfuscate)",message="a tenant's own scheduler needs show: Selected or All, and no obfuscation"
type Nodes struct {
	// Show picks the nodes that the tenant sees: none, those that its pods are on, or
	// also those of its pool that match the selector, or its whole pool.
	// +kubebuilder:default=InUse
	// +optional
	Show NodeVisibility `json:"show,omitempty"`
	// Selector has the labels of the nodes to show.
	// +optional
	Selector map[string]string `json:"selector,omitempty"`
	// Obfuscate replaces the nodes' names, addresses, labels and capacity. Set it before
	// the tenant runs pods: those keep the node name that they have.
	// +optional
	Obfuscate bool `json:"obfuscate,omitempty"`
	// Scheduler places the tenant's pods. With Tenant, it has a scheduler of its own, and
	// may create, label, taint and resize nodes, in its own view only. That scheduler sees
	// no one else's pods, so use it on a dedicated pool.
	// +kubebuilder:default=Host
	// +optional
	Scheduler Scheduler `json:"scheduler,omitempty"`
}

// NodeVisibility picks the nodes that a tenant sees.
// +kubebuilder:validation:Enum=None;InUse;Selected;All
type NodeVisibility string

// The choices of nodes to show.
const (
	ShowNone     NodeVisibility = "None"
	ShowInUse    NodeVisibility = "InUse"
	ShowSelected NodeVisibility = "Selected"
	ShowAll      NodeVisibility = "All"
)

// Scheduler says whose scheduler places a tenant's pods.
// +kubebuilder:validation:Enum=Host;Tenant
type Scheduler string

// SchedulerTenant gives the tenant a scheduler of its own.
const SchedulerTenant Scheduler = "Tenant"

// Placement pins a tenant's pods to a pool of nodes.
type Placement struct {
	// NodeSelector is added to each new pod, and wins over the pod's own.
	// +optional
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	// Tolerations are added to each pod. The tenant does not see the taints that they tolerate.
	// +optional
	Tolerations []corev1.Toleration `json:"tolerations,omitempty"`

	// TolerableTaints are keys of the host's taints that a pod may tolerate by itself, or
	// `*` for all. Those of `node.kubernetes.io/`, and of devices that it asks for, always are.
	// +optional
	TolerableTaints []string `json:"tolerableTaints,omitempty"`
}

// Sync chooses what reaches the host, and what comes from it.
type Sync struct {
	// Disabled lists kinds that stay in the tenant: PersistentVolumeClaim, Ingress,
	// NetworkPolicy, PodDisruptionBudget or EndpointSlice. Claims that are on the host stay there.
	// +optional
	Disabled []SyncedKind `json:"disabled,omitempty"`
	// Rules say how the objects of hostCRDs reach the host. One replaces the built-in rule for its CRD.
	// +kubebuilder:validation:MaxItems=64
	// +listType=map
	// +listMapKey=crd
	// +optional
	Rules []SyncRule `json:"rules,omitempty"`
	// FromHost lists host objects that the tenant gets a read-only copy of, and host Services that it gets a name for.
	// +kubebuilder:validation:MaxItems=64
	// +optional
	FromHost []HostObject `json:"fromHost,omitempty"`
	// Hooks are called in this order before an object is written, and may change or refuse it.
	// +kubebuilder:validation:MaxItems=16
	// +listType=map
	// +listMapKey=name
	// +optional
	Hooks []Hook `json:"hooks,omitempty"`
}

// SyncedKind is a kind whose syncing can be turned off.
// +kubebuilder:validation:Enum=PersistentVolumeClaim;Ingress;NetworkPolicy;PodDisruptionBudget;EndpointSlice
type SyncedKind string

// The kinds whose syncing can be turned off.
const (
	SyncClaims            SyncedKind = "PersistentVolumeClaim"
	SyncIngresses         SyncedKind = "Ingress"
	SyncNetworkPolicies   SyncedKind = "NetworkPolicy"
	SyncDisruptionBudgets SyncedKind = "PodDisruptionBudget"
	SyncEndpointSlices    SyncedKind = "EndpointSlice"
)
