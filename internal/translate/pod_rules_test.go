package translate

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// The host's ExtendedResourceToleration plugin would add a toleration for the name.
func TestZeroExtendedResourceIsRemoved(t *testing.T) {
	pod := parse[corev1.Pod](t, `spec: {containers: [{name: main, resources: {requests: {cpu: "0", example.com/pool: "0"}, limits: {cpu: "0", example.com/pool: "0"}}}]}`)
	resources := translatePod(t, pod, surroundings()).Spec.Containers[0].Resources
	for _, list := range []corev1.ResourceList{resources.Requests, resources.Limits} {
		if _, hasCPU := list[corev1.ResourceCPU]; !hasCPU || len(list) != 1 {
			t.Errorf("got %v, expected only cpu", list)
		}
	}
}

func TestAllowsCachedImages(t *testing.T) {
	newNode := func(name, kubeletVersion string, taints ...corev1.Taint) corev1.Node {
		return corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": name}}, Spec: corev1.NodeSpec{Taints: taints},
			Status: corev1.NodeStatus{NodeInfo: corev1.NodeSystemInfo{KubeletVersion: kubeletVersion}},
		}
	}
	old, current := newNode("old", "v1.34.9-gke.100"), newNode("current", "v1.35.0-eks-1")
	reserved := newNode("reserved", "v1.34.0", corev1.Taint{Key: "reserved", Effect: corev1.TaintEffectNoSchedule})
	for name, test := range map[string]struct {
		nodes          []corev1.Node
		pool, nodeName string
		expected       bool
	}{
		"all kubelets verify":             {nodes: []corev1.Node{current}, expected: true},
		"one does not":                    {nodes: []corev1.Node{current, old}},
		"it is outside the pool":          {nodes: []corev1.Node{current, old}, pool: "current", expected: true},
		"it is tainted":                   {nodes: []corev1.Node{current, reserved}, expected: true},
		"bound to a kubelet that does":    {nodes: []corev1.Node{old, current}, nodeName: "current", expected: true},
		"bound to one that does not":      {nodes: []corev1.Node{current, old}, pool: "current", nodeName: "old"},
		"an empty pool on an old host":    {nodes: []corev1.Node{old}, pool: "empty"},
		"an empty pool on a current host": {nodes: []corev1.Node{current}, pool: "empty", expected: true},
		"no version":                      {nodes: []corev1.Node{newNode("unknown", "")}},
		"no nodes":                        {},
	} {
		tenant := &Tenant{}
		if test.pool != "" {
			tenant.Spec.Placement = v1alpha1.Placement{NodeSelector: map[string]string{"pool": test.pool}}
		}
		if got := tenant.AllowsCachedImages(test.nodeName, test.nodes); got != test.expected {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
