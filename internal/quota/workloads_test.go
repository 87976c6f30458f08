package quota

import (
	"math"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

func TestCheckWorkload(t *testing.T) {
	newStatefulSet := func(replicas int32, argumentBytes int) *appsv1.StatefulSet {
		set := &appsv1.StatefulSet{Spec: appsv1.StatefulSetSpec{Replicas: &replicas}}
		set.Spec.Template.Spec.Containers = []corev1.Container{{Args: []string{strings.Repeat("x", argumentBytes)}}}
		return set
	}
	newDaemonSet := func(maxSurge, maxUnavailable intstr.IntOrString) *appsv1.DaemonSet {
		set := &appsv1.DaemonSet{}
		set.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: &maxSurge, MaxUnavailable: &maxUnavailable}
		return set
	}
	zero, huge := intstr.FromInt32(0), intstr.FromInt32(math.MaxInt32)
	for name, test := range map[string]struct {
		object, old runtime.Object
		limit       int32
		isDenied    bool
	}{
		"at the default limit":       {object: newStatefulSet(2000, 0)},
		"above the default limit":    {object: newStatefulSet(2001, 0), isDenied: true},
		"within a raised limit":      {object: newStatefulSet(2001, 0), limit: 3000},
		"large template":             {object: newStatefulSet(2000, 1<<20), isDenied: true},
		"product above 32 bits":      {object: newStatefulSet(math.MaxInt32, 9000), limit: math.MaxInt32, isDenied: true},
		"replicas absent":            {object: &appsv1.StatefulSet{}},
		"stored, scaled down":        {object: newStatefulSet(9_000_000, 0), old: newStatefulSet(10_000_000, 0)},
		"stored, unchanged":          {object: newStatefulSet(10_000_000, 0), old: newStatefulSet(10_000_000, 0)},
		"stored, template grown":     {object: newStatefulSet(2000, 9000), old: newStatefulSet(2000, 0), isDenied: true},
		"maxSurge":                   {object: newDaemonSet(huge, zero), isDenied: true},
		"maxUnavailable":             {object: newDaemonSet(zero, huge), isDenied: true},
		"percentage":                 {object: newDaemonSet(zero, intstr.FromString("100%"))},
		"stored maxSurge, unchanged": {object: newDaemonSet(huge, zero), old: newDaemonSet(huge, zero)},
		"no rolling update":          {object: &appsv1.DaemonSet{}},
		"another kind":               {object: &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: new(int32(10_000_000))}}},
	} {
		if err := CheckWorkload(test.object, test.old, v1alpha1.Limits{StatefulSetReplicas: test.limit}); (err != nil) != test.isDenied {
			t.Errorf("%s: got %v, expected isDenied=%t", name, err, test.isDenied)
		}
	}
}
