package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LoadBalancerPool describes load balancers that claims share. They are made on demand, in sublet-system.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=lbp
// +kubebuilder:printcolumn:name="Provider",type=string,JSONPath=`.spec.provider`
// +kubebuilder:printcolumn:name="Capacity",type=integer,JSONPath=`.spec.capacity`
// +kubebuilder:printcolumn:name="Max Balancers",type=integer,JSONPath=`.spec.maxBalancers`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.matches('^[a-z][-a-z0-9]{0,49}$')",message="a pool's name starts with a letter, and has at most 50 characters and no dots"
type LoadBalancerPool struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is what the balancers are like, and who may use them.
	// +kubebuilder:default={}
	// +optional
	Spec LoadBalancerPoolSpec `json:"spec,omitzero"`
}

// LoadBalancerPoolSpec is what a pool's balancers are like, and who may use them.
type LoadBalancerPoolSpec struct {
	// Provider is what makes the host's load balancers. It cannot be changed.
	// +kubebuilder:default=Generic
	// +kubebuilder:validation:Enum=Generic;AWS;GKE;Azure;IBM
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a pool's provider cannot be changed"
	// +optional
	Provider Provider `json:"provider,omitempty"`

	// Capacity is the claims on one balancer, by weight.
	// +kubebuilder:default=5
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=200
	// +optional
	Capacity int32 `json:"capacity,omitempty"`

	// MaxBalancers is how many the pool may have.
	// +kubebuilder:default=10
	// +kubebuilder:validation:Minimum=0
	// +optional
	MaxBalancers *int32 `json:"maxBalancers,omitempty"`

	// Ports are the numbers that claims may have. They cannot be changed.
	// +kubebuilder:default={from: 1, to: 65535}
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a pool's ports cannot be changed"
	// +optional
	Ports PortRange `json:"ports,omitzero"`

	// Strategy picks among the balancers with room: Pack the fullest, Spread the emptiest.
	// +kubebuilder:default=Pack
	// +kubebuilder:validation:Enum=Pack;Spread
	// +optional
	Strategy Strategy `json:"strategy,omitempty"`

	// NamespaceSelector picks the host namespaces whose new claims are taken. By default all are.
	// A tenant also needs `spec.network.sharedLoadBalancers`.
	// +optional
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`

	// RemoveEmptyAfter is how long a balancer stands with no claim.
	// +kubebuilder:default="10m"
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?[hms])+$') && duration(self) >= duration('0s')",message="must be a time in hours, minutes and seconds, such as 10m"
	// +optional
	RemoveEmptyAfter *metav1.Duration `json:"removeEmptyAfter,omitempty"`

	// Annotations go on each balancer's Service, over the provider's own.
	// +optional
	Annotations map[string]string `json:"annotations,omitempty"`

	// LoadBalancerClass replaces the provider's own on new balancers.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:XValidation:rule="self != 'sublet.dev/shared'",message="a balancer cannot be a claim"
	// +optional
	LoadBalancerClass string `json:"loadBalancerClass,omitempty"`

	// SingleProtocol keeps TCP and UDP on separate balancers, for hosts that cannot mix them. It cannot be changed.
	// +kubebuilder:default=false
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="singleProtocol cannot be changed"
	// +optional
	SingleProtocol bool `json:"singleProtocol,omitempty"`
}

// Provider is what makes the host's load balancers.
type Provider string

// Strategy picks among the balancers with room.
type Strategy string

// StrategySpread picks the emptiest.
const StrategySpread Strategy = "Spread"

// PortRange includes both ends.
// +kubebuilder:validation:XValidation:rule="self.from <= self.to",message="from must not be above to"
type PortRange struct {
	// From is the lowest.
	// +kubebuilder:validation:Minimum=1
	From int32 `json:"from"`

	// To is the highest.
	// +kubebuilder:validation:Maximum=65535
	To int32 `json:"to"`
}

// LoadBalancerPoolList is a list of LoadBalancerPools.
//
// +kubebuilder:object:root=true
type LoadBalancerPoolList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []LoadBalancerPool `json:"items"`
}
