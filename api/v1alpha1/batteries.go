package v1alpha1

import "k8s.io/apimachinery/pkg/runtime"

// Battery is manifests or a Helm chart that a tenant comes with. In its manifests and
// values, `${SUBLET_TENANT}` stands for the tenant's name.
// +kubebuilder:validation:XValidation:rule="(has(self.manifests) ? 1 : 0) + (has(self.manifestsFrom) ? 1 : 0) + (has(self.chart) ? 1 : 0) == 1",message="a battery has either manifests or a chart: set exactly one of manifests, manifestsFrom and chart"
type Battery struct {
	// Name is also that of a chart's release.
	// +kubebuilder:validation:MaxLength=53
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`
	// Namespace is for objects that name none, `default` by default. It is made if it is missing.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	// +optional
	Namespace string `json:"namespace,omitempty"`
	// Manifests are objects in YAML or JSON, with `---` between them. Whoever may list Tenants can read them.
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=1048576
	// +optional
	Manifests string `json:"manifests,omitempty"`
	// ManifestsFrom takes the manifests from a Secret, which other users cannot read.
	// +optional
	ManifestsFrom *SecretKeyReference `json:"manifestsFrom,omitempty"`
	// Chart is installed as Helm does, with its hooks.
	// +optional
	Chart *Chart `json:"chart,omitempty"`
}

// Chart is a Helm chart, which the server downloads.
type Chart struct {
	// Repository is the URL of a Helm repository, or starts with `oci://`.
	// +kubebuilder:validation:Pattern=`^(https?|oci)://[^@/]+(/.*)?$`
	Repository string `json:"repository"`
	// Name is the chart's, in the repository.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
	// Version is an exact one, so that every tenant gets the same.
	// +kubebuilder:validation:Pattern=`^v?[0-9][-+.0-9A-Za-z]*$`
	Version string `json:"version"`
	// Values are laid over the chart's own. Whoever may list Tenants can read them.
	// +kubebuilder:pruning:PreserveUnknownFields
	// +optional
	Values *runtime.RawExtension `json:"values,omitempty"`
	// ValuesFrom takes more values, in YAML, from a Secret, which other users cannot read. They override `values`.
	// +optional
	ValuesFrom *SecretKeyReference `json:"valuesFrom,omitempty"`
	// Secret names one in `sublet-system` with the repository's `username` and `password`, or its `ca.crt`.
	// +optional
	Secret string `json:"secret,omitempty"`
	// Wait holds back the next battery, and Ready, until the chart's workloads are ready.
	// +optional
	Wait bool `json:"wait,omitempty"`
}

// SecretKeyReference selects one key of a Secret in `sublet-system`.
type SecretKeyReference struct {
	// Secret is the name of a Secret in `sublet-system`.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$`
	Secret string `json:"secret"`
	// Key is the key in the Secret's data.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[-._a-zA-Z0-9]+$`
	Key string `json:"key"`
}
