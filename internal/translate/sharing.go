package translate

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// Sharing is what the host shares with a tenant, as read from outside its host namespace. It survives JSON.
type Sharing struct {
	Kinds []SharedKind `json:"Kinds"`
	Shown []Shown      `json:"Shown"`
	Hooks []Hook       `json:"Hooks"`
}

// SharedKind is one of the host's CRDs.
type SharedKind struct {
	// CRD is not to be changed: tenants have it in common.
	CRD *extensionsv1.CustomResourceDefinition `json:"CRD"`
	// Synced says that the tenant's objects go to the host, by Fields.
	Synced bool                 `json:"Synced"`
	Fields []v1alpha1.FieldRule `json:"Fields"`
	// Fault is why the rule cannot be used. Copies then stay as they are.
	Fault string `json:"Fault"`
}

// Hook is one that can be called, unless it has a Fault.
type Hook struct {
	v1alpha1.Hook
	// Address, if set, is the cluster IP of the Service that the URL names.
	Address string `json:"Address"`
	CA      []byte `json:"CA"`
	Token   string `json:"Token"`
	Fault   string `json:"Fault"`
}

// Timeout is how long a call may take.
func (h *Hook) Timeout() time.Duration { return time.Duration(h.TimeoutSeconds) * time.Second }

// PolicyRules are what the syncer must be allowed in the host namespace.
func (s Sharing) PolicyRules() (rules []rbacv1.PolicyRule) {
	for _, kind := range s.Kinds {
		if kind.Synced {
			rules = append(rules, rbacv1.PolicyRule{
				APIGroups: []string{kind.CRD.Spec.Group}, Resources: []string{kind.CRD.Spec.Names.Plural},
				Verbs: []string{"get", "list", "watch", "create", "update", "delete"},
			})
		}
	}
	return rules
}

// Version is the one that the host stores, or else the first that it serves.
func (k *SharedKind) Version() *extensionsv1.CustomResourceDefinitionVersion {
	versions := k.CRD.Spec.Versions
	stored := slices.IndexFunc(versions, func(v extensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage && v.Served })
	if stored < 0 {
		stored = max(0, slices.IndexFunc(versions, func(v extensionsv1.CustomResourceDefinitionVersion) bool { return v.Served }))
	}
	return &versions[stored]
}

// HasStatus reports whether status is a subresource. If not, writing it raises an object's generation.
func (k *SharedKind) HasStatus() bool {
	return k.Version().Subresources != nil && k.Version().Subresources.Status != nil
}

// ahead is by how much an object's generation is past that of its twin on the host. It
// must not move with each write of the status, which would then never settle.
func (k *SharedKind) ahead(object, host metav1.Object) int64 {
	if !k.HasStatus() {
		return 0
	}
	return object.GetGeneration() - host.GetGeneration()
}

// GroupVersionKind is that of Version.
func (k *SharedKind) GroupVersionKind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: k.CRD.Spec.Group, Version: k.Version().Name, Kind: k.CRD.Spec.Names.Kind}
}

// Resource is that of Version.
func (k *SharedKind) Resource() schema.GroupVersionResource {
	return k.GroupVersionKind().GroupVersion().WithResource(k.CRD.Spec.Names.Plural)
}

// Object returns an empty one.
func (k *SharedKind) Object() *unstructured.Unstructured {
	return newObject(k.GroupVersionKind(), metav1.ObjectMeta{})
}

// List returns an empty one.
func (k *SharedKind) List() *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(k.GroupVersionKind().GroupVersion().WithKind(k.CRD.Spec.Names.Kind + "List"))
	return list
}

// HostCRDKey holds the UID and generation of the host's CRD that a tenant's is a copy of.
const HostCRDKey = "sublet.dev/host-crd"

// CRDCopy is the tenant's copy of a host's CRD. It has one version if the host converts by a webhook, which the tenant cannot call.
func CRDCopy(host *extensionsv1.CustomResourceDefinition) *extensionsv1.CustomResourceDefinition {
	crd := &extensionsv1.CustomResourceDefinition{Spec: *host.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{Name: host.Name, Annotations: map[string]string{
		HostCRDKey:                             CRDRevision(host),
		extensionsv1.KubeAPIApprovedAnnotation: host.Annotations[extensionsv1.KubeAPIApprovedAnnotation],
	}}}
	if conversion := crd.Spec.Conversion; conversion != nil && conversion.Strategy == extensionsv1.WebhookConverter {
		used := (&SharedKind{CRD: host}).Version().Name
		for i := range crd.Spec.Versions {
			version := &crd.Spec.Versions[i]
			version.Served, version.Storage = version.Name == used, version.Name == used
		}
	}
	crd.Spec.Conversion = nil
	return crd
}

// CRDRevision changes with a CRD's spec.
func CRDRevision(crd *extensionsv1.CustomResourceDefinition) string {
	return fmt.Sprint(crd.UID, "/", crd.Generation)
}

// ConfigKind is the kind of the resource secrets or configmaps.
func ConfigKind(resource string) (kind Kind, is bool) {
	kind, is = map[string]Kind{"secrets": KindSecret, "configmaps": KindConfigMap}[resource]
	return kind, is
}

// CoreObject returns an empty object of a kind in the core group.
func CoreObject(kind Kind) *unstructured.Unstructured {
	return newObject(corev1.SchemeGroupVersion.WithKind(string(kind)), metav1.ObjectMeta{})
}

func newObject(kind schema.GroupVersionKind, meta metav1.ObjectMeta) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(kind)
	object.SetNamespace(meta.Namespace)
	object.SetName(meta.Name)
	object.SetLabels(meta.Labels)
	object.SetAnnotations(meta.Annotations)
	return object
}
