package quota

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// FillIn gives a container the requests and limits that a tenant's quota demands, and that it has left out.
func FillIn[N ~string, L ~map[N]resource.Quantity](requests, limits *L, spec *v1alpha1.TenantSpec) {
	defaults := spec.ContainerDefaults
	has := func(key corev1.ResourceName) bool {
		_, ok := spec.Quota[key]
		return ok
	}
	set := func(list *L, name corev1.ResourceName, amount resource.Quantity) {
		if *list == nil {
			*list = L{}
		}
		(*list)[N(name)] = amount
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		request, hasRequest := (*requests)[N(name)]
		_, hasLimit := (*limits)[N(name)]
		needsLimit := has("limits."+name) && !hasLimit
		// Left with no request, a container would come to request all of its limit.
		if fallback, ok := defaults.Requests[name]; ok && !hasRequest && !hasLimit && (has(name) || has("requests."+name) || needsLimit) {
			request = fallback
			set(requests, name, request)
		}
		if limit, ok := defaults.Limits[name]; ok && needsLimit {
			if request.Cmp(limit) > 0 {
				limit = request
			}
			set(limits, name, limit)
		}
	}
}

// DemandsFigures reports whether a ResourceQuota with this key refuses containers that state no figure for it.
func DemandsFigures(key corev1.ResourceName) bool {
	name := corev1.ResourceName(strings.TrimPrefix(strings.TrimPrefix(string(key), "requests."), "limits."))
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory
}
