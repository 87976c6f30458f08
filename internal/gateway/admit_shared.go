package gateway

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// admitShared holds SharedGroup's writes to the tenant's own namespaces and CRDs.
func (r *review) admitShared() error {
	if r.old != nil && r.old.GetLabels()[translate.ViewLabel] != r.View.ID {
		return errors.New("it is not this cluster's")
	}
	switch object := r.object.(type) {
	case *corev1.Namespace:
		return r.admitNamespace(object)
	case *extensionsv1.CustomResourceDefinition:
		if _, isOwn := r.View.Group(object.Spec.Group); !isOwn {
			return errors.New("its group is not this cluster's")
		}
		if conversion := object.Spec.Conversion; conversion != nil && conversion.Strategy != extensionsv1.NoneConverter {
			return errors.New("the host's API server would have to call the conversion webhook; ask for a tenant with mode: Virtual")
		}
		object.Labels = labels.Merge(object.Labels, r.ViewMarks())
	case nil:
		if _, isNamespace := r.old.(*corev1.Namespace); isNamespace && slices.Contains(controlplane.SystemNamespaces(), translate.NamespaceName(r.old.GetLabels())) {
			return errors.New("this namespace may not be deleted")
		}
	}
	return nil
}

// admitNamespace takes only the tenant's own marks from the request. The others are the host's.
func (r *review) admitNamespace(namespace *corev1.Namespace) error {
	old := before[corev1.Namespace](r)
	name := cmp.Or(translate.NamespaceName(old.Labels), translate.NamespaceName(namespace.Labels))
	if namespace.Name != r.View.HostNamespace(name) {
		return errors.New("its name is not this cluster's")
	}
	// Its pods would run on with no namespace.
	if r.SubResource == "finalize" && slices.Contains(old.Spec.Finalizers, corev1.FinalizerKubernetes) && !slices.Contains(namespace.Spec.Finalizers, corev1.FinalizerKubernetes) {
		return errors.New("the host takes off its finalizer once the namespace is empty; take the finalizers off what is left in it")
	}
	combine := func(tenants, hosts map[string]string) map[string]string {
		isOwn := func(key, _ string) bool {
			_, own := translate.FromOwnKey(key)
			return own
		}
		maps.DeleteFunc(tenants, func(key, value string) bool { return !isOwn(key, value) })
		maps.DeleteFunc(hosts, isOwn)
		return labels.Merge(tenants, hosts)
	}
	namespace.Labels, namespace.Annotations = combine(namespace.Labels, old.Labels), combine(namespace.Annotations, old.Annotations)
	r.MarkViewNamespace(namespace, name)
	return nil
}
