package translate

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	podsecurity "k8s.io/pod-security-admission/api"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// appliedLabelsKey lists the admin's labels, so that one taken out of the spec is removed.
const appliedLabelsKey = "sublet.dev/applied-labels"

// Owns reports whether a host namespace was made for the tenant.
func (t *Tenant) Owns(namespace *corev1.Namespace) bool {
	return namespace.Annotations[v1alpha1.TenantUIDAnnotation] == string(t.UID)
}

// Marks are the labels of a host object that is part of the tenant's cluster.
func (t *Tenant) Marks() labels.Set {
	return labels.Set{v1alpha1.TenantLabel: t.Name, v1alpha1.ComponentLabel: "cluster"}
}

// ViewMarks are those of a Gateway tenant's namespaces and CRDs.
func (t *Tenant) ViewMarks() labels.Set {
	return labels.Merge(t.Marks(), labels.Set{ViewLabel: t.View.ID})
}

// MarkNamespace gives one of the tenant's host namespaces the admin's labels, and its Pod Security level.
func (t *Tenant) MarkNamespace(namespace *corev1.Namespace) {
	for key := range strings.SplitSeq(namespace.Annotations[appliedLabelsKey], ",") {
		delete(namespace.Labels, key)
	}
	namespace.Labels = labels.Merge(namespace.Labels, t.Spec.HostNamespace.Labels)
	level := podsecurity.Level(t.Spec.Isolation.PodSecurity)
	// A Gateway tenant may ask for a stricter one.
	if own, err := podsecurity.ParseLevel(namespace.Labels[OwnKey(podsecurity.EnforceLevelLabel)]); err == nil && podsecurity.CompareLevels(own, level) > 0 {
		level = own
	}
	namespace.Labels[podsecurity.EnforceLevelLabel] = string(level)
	metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, v1alpha1.TenantUIDAnnotation, string(t.UID))
	metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, appliedLabelsKey, strings.Join(slices.Sorted(maps.Keys(t.Spec.HostNamespace.Labels)), ","))
}

// MarkViewNamespace is MarkNamespace for one that a Gateway tenant knows by a name.
func (t *Tenant) MarkViewNamespace(namespace *corev1.Namespace, name string) {
	t.MarkNamespace(namespace)
	maps.Copy(namespace.Labels, t.ViewMarks())
	namespace.Labels[OwnKey(corev1.LabelMetadataName)] = name
}
