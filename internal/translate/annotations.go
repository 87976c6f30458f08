package translate

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// copiedKey lists the tenant's annotations on a host copy, so that they can be taken off again.
const copiedKey = "sublet.dev/copied-annotations"

// copyAnnotations passes on those that the admin allows or that isSafe accepts, and returns the rest, except for deployment tools' metadata.
func (t *Tenant) copyAnnotations(host *metav1.ObjectMeta, from map[string]string, isSafe func(key, value string) bool) (dropped []string) {
	var copied []string
	for key, value := range from {
		if (t.allowsAnnotation(key) || isSafe(key, value)) && !IsSublets(key) {
			host.Annotations[key], copied = value, append(copied, key)
		} else if !isToolMetadata(key) {
			dropped = append(dropped, key)
		}
	}
	if slices.Sort(copied); len(copied) > 0 {
		host.Annotations[copiedKey] = strings.Join(copied, ",")
	}
	slices.Sort(dropped)
	return dropped
}

// isToolMetadata reports whether an annotation is a deployment tool's own record, which no controller of the host needs.
func isToolMetadata(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.ContainsFunc([]string{"kubectl.kubernetes.io", "helm.sh", "argoproj.io", "fluxcd.io", "k14s.io", "config.kubernetes.io", "config.k8s.io", "sublet.dev"},
		func(tool string) bool { return strings.HasSuffix("."+domain, "."+tool) })
}

// ListMovedAnnotations returns the keys of a Gateway tenant's annotations that are stored under OwnKey, except for deployment tools' metadata.
func ListMovedAnnotations(annotations map[string]string) (keys []string) {
	for storedKey := range annotations {
		if key, isMoved := FromOwnKey(storedKey); isMoved && !isToolMetadata(key) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// DescribeDroppedAnnotations is the text of the API warning and the Event about keys.
func DescribeDroppedAnnotations(keys []string) string {
	return "the host's controllers ignore these annotations, or their values, unless the host's admin lists them in spec.network.annotations of the Tenant: " + strings.Join(keys, ", ")
}

func (t *Tenant) allowsAnnotation(key string) bool {
	return slices.ContainsFunc(t.Spec.Network.Annotations, func(pattern string) bool {
		prefix, isPrefix := strings.CutSuffix(pattern, "*")
		return key == pattern || isPrefix && strings.HasPrefix(key, prefix)
	})
}

// IsSublets reports whether a label's or an annotation's key is in Sublet's domain.
func IsSublets(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return strings.HasSuffix("."+domain, ".sublet.dev")
}
