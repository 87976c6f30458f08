package quota

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Merge returns limits, with those of defaults whose resource is named neither in limits nor in unlimited.
func Merge(defaults, limits corev1.ResourceList, unlimited ...corev1.ResourceName) corev1.ResourceList {
	named := slices.AppendSeq(slices.Clone(unlimited), maps.Keys(limits))
	merged := corev1.ResourceList{}
	for key, limit := range defaults {
		if !slices.ContainsFunc(named, func(name corev1.ResourceName) bool { return normalizeKey(name) == normalizeKey(key) }) {
			merged[key] = limit
		}
	}
	maps.Copy(merged, limits)
	return merged
}

// normalizeKey maps the keys that limit the same resource to one, such as cpu and requests.cpu, or pods and count/pods.
func normalizeKey(key corev1.ResourceName) string {
	return strings.TrimPrefix(strings.TrimPrefix(string(key), "requests."), "count/")
}
