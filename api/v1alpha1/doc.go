// Package v1alpha1 holds Sublet's API types, and the names that Sublet gives
// things on the host. It imports no other Sublet package.
//
// +kubebuilder:object:generate=true
// +groupName=sublet.dev
package v1alpha1
