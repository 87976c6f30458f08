package v1alpha1

// Access is who may call a tenant's API, beside the holders of its kubeconfig.
// +kubebuilder:validation:XValidation:rule="!has(self.owners) || has(self.oidc) && self.oidc",message="owners are users of the OIDC issuer, so they need oidc: true"
type Access struct {
	// OIDC takes the tokens of the issuer that the server has been given. Their users and
	// groups start with `oidc:`, and have the rights that the tenant's RBAC gives them.
	// +optional
	OIDC bool `json:"oidc,omitempty"`

	// Owners are the tenant's admins, as the issuer names them.
	// +kubebuilder:validation:MaxItems=64
	// +optional
	Owners []Owner `json:"owners,omitempty"`

	// Rotation revokes every kubeconfig, certificate and ServiceAccount token of the tenant
	// each time that it is raised. Running pods get new tokens, and keep working.
	// +kubebuilder:validation:Minimum=0
	// +optional
	Rotation int64 `json:"rotation,omitempty"`
}

// Owner is a user or a group of the company's.
type Owner struct {
	// Kind is User or Group.
	// +kubebuilder:validation:Enum=User;Group
	Kind string `json:"kind"`

	// Name has no `oidc:` before it.
	// +kubebuilder:validation:MinLength=1
	Name string `json:"name"`
}
