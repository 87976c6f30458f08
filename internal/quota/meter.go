package quota

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	quotageneric "k8s.io/apiserver/pkg/quota/v1/generic"
	"k8s.io/dynamic-resource-allocation/deviceclass/extendedresourcecache"
	quotacore "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// meter measures the objects of one resource, with upstream's evaluator.
type meter struct {
	quotav1.Evaluator
	// empty is set if the evaluator reads more than metadata.
	empty func() (client.Object, client.ObjectList)
	// grownBy is the resource or subresource whose update can add usage, if there is one.
	grownBy string
}

func (m meter) resource() string { return m.GroupResource().String() }

func hostedMeters() []meter {
	return []meter{
		{quotacore.NewPodEvaluator(nil, clock.RealClock{}), func() (client.Object, client.ObjectList) { return &corev1.Pod{}, &corev1.PodList{} }, "pods/resize"},
		{quotacore.NewPersistentVolumeClaimEvaluator(nil), func() (client.Object, client.ObjectList) {
			return &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolumeClaimList{}
		}, "persistentvolumeclaims"},
		{quotacore.NewResourceClaimEvaluator(nil, extendedresourcecache.NewExtendedResourceCache(logr.Discard()), nil, nil), func() (client.Object, client.ObjectList) {
			return &resourcev1.ResourceClaim{}, &resourcev1.ResourceClaimList{}
		}, ""},
	}
}

func counter(resource schema.GroupResource) meter {
	var alias corev1.ResourceName
	if resource.Group == "" {
		alias = corev1.ResourceName(resource.Resource)
	}
	return meter{Evaluator: quotageneric.NewObjectCountEvaluator(resource, nil, alias)}
}

// metersFor returns the meters of the resources that count toward hard.
func metersFor(hard corev1.ResourceList) []meter {
	all := append(hostedMeters(),
		meter{quotacore.NewServiceEvaluator(nil), func() (client.Object, client.ObjectList) { return &corev1.Service{}, &corev1.ServiceList{} }, "services"},
		counter(corev1.Resource("configmaps")), counter(corev1.Resource("secrets")),
		counter(corev1.Resource("replicationcontrollers")), counter(corev1.Resource("resourcequotas")))
	names := slices.Sorted(maps.Keys(hard))
	for _, name := range names {
		resource, isCount := strings.CutPrefix(string(name), "count/")
		if isCount && !slices.ContainsFunc(all, func(m meter) bool { return m.resource() == resource }) {
			all = append(all, counter(schema.ParseGroupResource(resource)))
		}
	}
	return slices.DeleteFunc(all, func(m meter) bool { return len(m.MatchingResources(names)) == 0 })
}

// Check refuses a quota with a key that nothing counts toward, or a negative limit.
func Check(hard corev1.ResourceList) error {
	for _, name := range slices.Sorted(maps.Keys(hard)) {
		limit := hard[name]
		if len(metersFor(corev1.ResourceList{name: limit})) == 0 || len(validation.IsQualifiedName(string(name))) > 0 {
			return fmt.Errorf("%q is not a key that a ResourceQuota counts; try pods, cpu, requests.nvidia.com/gpu or count/jobs.batch", name)
		}
		if limit.Sign() < 0 {
			return fmt.Errorf("the quota for %s is negative", name)
		}
	}
	return nil
}

// Hosted is the part of a quota that pods, volumes and devices count toward.
func Hosted(hard corev1.ResourceList) corev1.ResourceList {
	var names []corev1.ResourceName
	for _, m := range hostedMeters() {
		names = append(names, m.MatchingResources(quotav1.ResourceNames(hard))...)
	}
	return quotav1.Mask(hard, names)
}

// meterOf finds the meter that a write can add to.
func meterOf(meters []meter, resource schema.GroupResource, subresource string, isCreate bool) (meter, bool) {
	for _, m := range meters {
		if m.GroupResource() == resource && (isCreate && subresource == "" || !isCreate && m.grownBy == path.Join(resource.Resource, subresource)) {
			return m, true
		}
	}
	return meter{}, false
}

// added is what a write adds to the usage. old is nil for a create, which must state
// a figure for each key of demanded that calls for one.
func (m meter) added(demanded corev1.ResourceList, object, old runtime.Object) (corev1.ResourceList, error) {
	usage, err := m.Usage(object)
	if err != nil {
		return nil, err
	}
	if old == nil {
		return usage, m.Constraints(m.MatchingResources(quotav1.ResourceNames(demanded)), object)
	}
	before, err := m.Usage(old)
	return quotav1.SubtractWithNonNegativeResult(usage, before), err
}
