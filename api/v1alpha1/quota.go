package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ClusterResourceQuota limits the sum of what some of the host's namespaces use.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=crq
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Usage",type=string,JSONPath=`.status.summary`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Message",type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Ready")].message`
// +kubebuilder:validation:XValidation:rule="size(self.metadata.name) <= 200",message="a ClusterResourceQuota's name has at most 200 characters"
type ClusterResourceQuota struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec is the limits, and whom they are for.
	Spec ClusterResourceQuotaSpec `json:"spec"`

	// Status is the usage.
	// +optional
	Status ClusterResourceQuotaStatus `json:"status,omitzero"`
}

// ClusterResourceQuotaSpec is the limits, and whom they are for.
type ClusterResourceQuotaSpec struct {
	// NamespaceSelector picks the namespaces by label. An empty one picks all but sublet-system.
	NamespaceSelector metav1.LabelSelector `json:"namespaceSelector"`

	// Hard has the limits, under the keys of a ResourceQuota.
	Hard Quota `json:"hard"`
}

// Quota is limits, under the keys of a ResourceQuota.
// +kubebuilder:validation:MaxProperties=128
// +kubebuilder:validation:XValidation:rule="self.all(k, k.matches('^((requests.|limits.)?(cpu|memory|ephemeral-storage)|(requests.)?hugepages-.+|requests.storage|requests[.].+/.+|pods|services|services.nodeports|services.loadbalancers|secrets|configmaps|persistentvolumeclaims|replicationcontrollers|resourcequotas|count/[a-z0-9.-]+|.+.storageclass.storage.k8s.io/(requests.storage|persistentvolumeclaims)|.+.deviceclass.resource.k8s.io/devices)$'))",message="each key must be one that a ResourceQuota counts, such as pods, cpu, requests.nvidia.com/gpu or count/jobs.batch"
type Quota map[corev1.ResourceName]resource.Quantity

// QuotaUsage is a quota's limits, and how much of them is taken.
type QuotaUsage struct {
	// Hard has the limits in force.
	// +optional
	Hard corev1.ResourceList `json:"hard,omitempty"`

	// Used is the sum over all namespaces.
	// +optional
	Used corev1.ResourceList `json:"used,omitempty"`

	// Summary is both in one line.
	// +optional
	Summary string `json:"summary,omitempty"`
}

// ClusterResourceQuotaStatus is the usage.
type ClusterResourceQuotaStatus struct {
	QuotaUsage `json:",inline"`

	// Conditions holds Ready, whose message names the cause when it is false.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`

	// Namespaces has the usage of each selected namespace.
	// +optional
	Namespaces []NamespaceUsage `json:"namespaces,omitempty"`

	// Reservations hold room for writes that were admitted and are not in `used` yet.
	// +optional
	Reservations []Reservation `json:"reservations,omitempty"`

	// CountedAt is, for each resource, the resourceVersion that `used` was counted at.
	// +optional
	CountedAt map[string]string `json:"countedAt,omitempty"`
}

// NamespaceUsage is one namespace's part of a quota.
type NamespaceUsage struct {
	Namespace string `json:"namespace"`
	// +optional
	Used corev1.ResourceList `json:"used,omitempty"`
}

// Reservation holds room for one write.
type Reservation struct {
	// Resource is the object's, such as deployments.apps.
	Resource string `json:"resource"`
	// +optional
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`

	// Base is the resourceVersion that the write replaces. It is empty for a create.
	// +optional
	Base string `json:"base,omitempty"`

	// Amount is what the write adds.
	Amount corev1.ResourceList `json:"amount"`

	// Expires is when the write can no longer succeed.
	Expires metav1.Time `json:"expires"`
}

// ClusterResourceQuotaList is a list of ClusterResourceQuotas.
//
// +kubebuilder:object:root=true
type ClusterResourceQuotaList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterResourceQuota `json:"items"`
}
