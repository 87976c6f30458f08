package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

const (
	// SharedClass is the loadBalancerClass of Services that share a load balancer.
	SharedClass = "sublet.dev/shared"
	// PoolKey is the annotation that names such a Service's pool, and the label that names a balancer's.
	PoolKey = "sublet.dev/pool"
	// MaxPortsAnnotation on a claim is how many ports its namespace may hold in all.
	MaxPortsAnnotation = "sublet.dev/max-ports"
	// MaxPortsScopeAnnotation extends that limit over the namespaces whose names start with it.
	MaxPortsScopeAnnotation = "sublet.dev/max-ports-scope"
	// DefaultPool is for claims that name none.
	DefaultPool = "default"
)

// SharedLoadBalancer claims ports on a load balancer that others use too.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=slb
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Status",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name="Address",type=string,JSONPath=`.status.address`
// +kubebuilder:printcolumn:name="Ports",type=string,JSONPath=`.status.summary`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
type SharedLoadBalancer struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the ports, and the pods behind them.
	Spec SharedLoadBalancerSpec `json:"spec"`

	// Status is where they can be reached.
	// +optional
	Status SharedLoadBalancerStatus `json:"status,omitzero"`
}

// SharedLoadBalancerSpec is the ports, and the pods behind them.
type SharedLoadBalancerSpec struct {
	// Selector picks pods in this namespace by label.
	// +kubebuilder:validation:MinProperties=1
	Selector map[string]string `json:"selector"`

	// Ports are what the balancer listens on.
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	Ports []SharedPort `json:"ports"`

	// Pool names a LoadBalancerPool. In a tenant, the host's admin chooses it. It cannot be changed.
	// +kubebuilder:default=default
	// +kubebuilder:validation:MaxLength=50
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a claim never moves; make a new one in the other pool"
	// +optional
	Pool string `json:"pool,omitempty"`

	// Weight is how much of a balancer's capacity the claim takes.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +optional
	Weight int32 `json:"weight,omitempty"`

	// SessionAffinity is as in a Service. Only claims that agree on it share a balancer.
	// +kubebuilder:default=None
	// +kubebuilder:validation:Enum=None;ClientIP
	// +optional
	SessionAffinity corev1.ServiceAffinity `json:"sessionAffinity,omitempty"`

	// SourceRanges are the CIDRs that may connect. Only claims that agree on them share a balancer.
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=43
	// +optional
	SourceRanges []string `json:"sourceRanges,omitempty"`

	// ExternalTrafficPolicy can only be Cluster.
	// +kubebuilder:validation:XValidation:rule="self == 'Cluster'",message="only Cluster works: with Local, one health check stands for all claims on a balancer, and traffic is dropped"
	// +optional
	ExternalTrafficPolicy corev1.ServiceExternalTrafficPolicy `json:"externalTrafficPolicy,omitempty"`

	// Affinity puts the claim on the balancer of a claim in this namespace with these labels.
	// +optional
	Affinity *metav1.LabelSelector `json:"affinity,omitempty"`

	// AntiAffinity keeps it off the balancers of claims in this namespace with these labels, and them off its own.
	// +optional
	AntiAffinity *metav1.LabelSelector `json:"antiAffinity,omitempty"`
}

// SharedPort is one port on a shared balancer.
// +kubebuilder:validation:XValidation:rule="has(self.port) || has(self.targetPort)",message="give a port, a targetPort or both"
type SharedPort struct {
	// Name tells apart ports with no number that have one targetPort.
	// +kubebuilder:validation:MaxLength=63
	// +optional
	Name string `json:"name,omitempty"`

	// Port is the balancer's. If it is left out, one is picked and kept.
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=65535
	// +optional
	Port int32 `json:"port,omitempty"`

	// TargetPort is the pods', by number or name. It defaults to the port.
	// +optional
	TargetPort intstr.IntOrString `json:"targetPort,omitzero"`

	// Protocol is TCP or UDP.
	// +kubebuilder:default=TCP
	// +kubebuilder:validation:Enum=TCP;UDP
	// +optional
	Protocol corev1.Protocol `json:"protocol,omitempty"`
}

// SharedLoadBalancerStatus is where a claim's ports can be reached.
type SharedLoadBalancerStatus struct {
	// Conditions holds Ready, whose message names the cause when it is false.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Address is the balancer's IP, or on AWS its host name.
	// +optional
	Address string `json:"address,omitempty"`

	// Ports are those that the claim holds.
	// +optional
	Ports []SharedPort `json:"ports,omitempty"`

	// Summary is the ports in one line.
	// +optional
	Summary string `json:"summary,omitempty"`
}

// SharedLoadBalancerList is a list of SharedLoadBalancers.
//
// +kubebuilder:object:root=true
type SharedLoadBalancerList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SharedLoadBalancer `json:"items"`
}
