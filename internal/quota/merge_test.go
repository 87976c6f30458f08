package quota

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestMergeKeepsEachDefaultThatIsNotNamed(t *testing.T) {
	resources := [][]corev1.ResourceName{
		{"cpu", "requests.cpu"}, {"limits.cpu"}, {"pods", "count/pods"}, {"services"}, {"services.nodeports"}, {"requests.storage"}, {"fast.storageclass.storage.k8s.io/requests.storage"},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		defaults, limits, expected := corev1.ResourceList{}, corev1.ResourceList{}, corev1.ResourceList{}
		var unlimited []corev1.ResourceName
		for _, aliases := range resources {
			defaultKey, key := aliases[random.IntN(len(aliases))], aliases[random.IntN(len(aliases))]
			defaults[defaultKey] = resource.MustParse("1")
			switch random.IntN(3) {
			case 0:
				expected[defaultKey] = defaults[defaultKey]
			case 1:
				limits[key], expected[key] = resource.MustParse("2"), resource.MustParse("2")
			default:
				unlimited = append(unlimited, key)
			}
		}
		if merged := Merge(defaults, limits, unlimited...); !maps.EqualFunc(merged, expected, resource.Quantity.Equal) {
			t.Fatalf("Merge with limits %v and unlimited %v has %v, expected %v", limits, unlimited, slices.Sorted(maps.Keys(merged)), slices.Sorted(maps.Keys(expected)))
		}
	}
}
