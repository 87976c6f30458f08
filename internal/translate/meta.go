package translate

import (
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// These say where a host copy came from. The first two are both labels and annotations.
const (
	NamespaceKey = "sublet.dev/namespace"
	NameKey      = "sublet.dev/name"
	UIDKey       = "sublet.dev/uid"
)

// A tenant's labels reach the host under keys of Sublet's, where no selector or
// tool of the host's can mistake them for its own. Its annotations do not reach it.
const (
	labelPrefix          = "label.sublet.dev/"
	namespaceLabelPrefix = "namespace.sublet.dev/"
)

// Meta is the metadata of an object's host copy.
func (t *Tenant) Meta(object metav1.Object) metav1.ObjectMeta {
	namespace, name := object.GetNamespace(), object.GetName()
	meta := metav1.ObjectMeta{
		Namespace:   t.HostNamespace,
		Name:        Name(namespace, name),
		Labels:      map[string]string{v1alpha1.TenantLabel: t.Name, NamespaceKey: namespace, NameKey: name},
		Annotations: map[string]string{NamespaceKey: namespace, NameKey: name, UIDKey: string(object.GetUID())},
	}
	if len(validation.IsValidLabelValue(name)) > 0 {
		meta.Labels[NameKey] = meta.Name
	}
	maps.Copy(meta.Labels, hostLabels(labelPrefix, object.GetLabels()))
	return meta
}

// Origin names the tenant's object that a host object is a copy of.
func Origin(host metav1.Object) cache.ObjectName {
	return cache.NewObjectName(host.GetAnnotations()[NamespaceKey], host.GetAnnotations()[NameKey])
}

// OriginUID is the UID of the tenant's object that a host object is a copy of.
func OriginUID(host metav1.Object) types.UID { return types.UID(host.GetAnnotations()[UIDKey]) }

// MergeMeta gives host the labels and annotations of want, and keeps those that the host has added.
func MergeMeta(host, want metav1.Object) {
	host.SetLabels(mergeOwned(host.GetLabels(), want.GetLabels(), nil))
	host.SetAnnotations(mergeOwned(host.GetAnnotations(), want.GetAnnotations(), strings.Split(host.GetAnnotations()[copiedKey], ",")))
}

func mergeOwned(have, want map[string]string, copied []string) map[string]string {
	merged := maps.Clone(want)
	for key, value := range have {
		if _, wanted := want[key]; !wanted && !IsSublets(key) && !slices.Contains(copied, key) {
			merged[key] = value
		}
	}
	return merged
}

func hostLabelKey(prefix, key string) string { return prefix + readable(key, key) }

func hostLabels(prefix string, labels map[string]string) map[string]string {
	host := make(map[string]string, len(labels))
	for key, value := range labels {
		host[hostLabelKey(prefix, key)] = value
	}
	return host
}

// hostSelector keeps nil, which selects nothing, apart from empty, which selects all.
func hostSelector(prefix string, selector *metav1.LabelSelector) *metav1.LabelSelector {
	if selector == nil {
		return nil
	}
	return renameSelector(selector, func(key string) string { return hostLabelKey(prefix, key) })
}

func renameSelector(selector *metav1.LabelSelector, rename func(key string) string) *metav1.LabelSelector {
	renamed := selector.DeepCopy()
	renamed.MatchLabels = make(map[string]string, len(selector.MatchLabels))
	for key, value := range selector.MatchLabels {
		renamed.MatchLabels[rename(key)] = value
	}
	for i := range renamed.MatchExpressions {
		renamed.MatchExpressions[i].Key = rename(renamed.MatchExpressions[i].Key)
	}
	return renamed
}

// podsIn selects the host copies of the pods that selector picks in namespaces.
func podsIn(selector *metav1.LabelSelector, namespaces ...string) *metav1.LabelSelector {
	host := hostSelector(labelPrefix, selector)
	if host != nil {
		host.MatchExpressions = append(host.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: NamespaceKey, Operator: metav1.LabelSelectorOpIn, Values: namespaces})
	}
	return host
}

// podsInSelected is podsIn for the namespaces that a selector picks, now or later.
func podsInSelected(selector, namespaces *metav1.LabelSelector) *metav1.LabelSelector {
	host, scope := hostSelector(labelPrefix, selector), hostSelector(namespaceLabelPrefix, namespaces)
	if host != nil {
		maps.Copy(host.MatchLabels, scope.MatchLabels)
		host.MatchExpressions = append(host.MatchExpressions, scope.MatchExpressions...)
	}
	return host
}
