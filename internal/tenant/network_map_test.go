package tenant

import (
	"fmt"
	"net/netip"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

func TestIngressSettingsFollowTheHostNetwork(t *testing.T) {
	buildPod := func(tenant, address string) (pod corev1.Pod) {
		pod.Labels, pod.Status.PodIPs = map[string]string{v1alpha1.TenantLabel: tenant}, []corev1.PodIP{{IP: address}}
		return pod
	}
	pods := []corev1.Pod{buildPod("own", "10.0.0.4"), buildPod("other", "10.0.0.1")}
	withRanges := hostAddresses{nodesKnown: true, podRanges: parsePrefixes("10.0.0.0/24"), nodeSources: parseAddresses("10.0.0.0", "10.0.0.1", "10.0.0.77")}
	open, services := v1alpha1.Isolation{Network: v1alpha1.NetworkOpen}, []string{"sublet-own/db"}
	for name, test := range map[string]struct {
		host     hostAddresses
		other    v1alpha1.Isolation
		expected string
	}{
		"a node address that a pod has is closed":  {withRanges, open, "true [10.0.0.0/24] [10.0.0.0/32 10.0.0.77/32] [] []"},
		"an Open tenant's pod outside all ranges":  {hostAddresses{nodesKnown: true}, open, "true [] [] [10.0.0.1/32] []"},
		"allowedRanges that contain a pod":         {hostAddresses{nodesKnown: true}, v1alpha1.Isolation{AllowedRanges: []string{"10.0.0.4/32"}}, "true [] [] [10.0.0.1/32] []"},
		"allowedRanges that contain no pod":        {hostAddresses{nodesKnown: true}, v1alpha1.Isolation{AllowedRanges: []string{"10.1.0.0/16"}}, "true [] [] [] []"},
		"allowedServices of an isolated tenant":    {hostAddresses{nodesKnown: true}, v1alpha1.Isolation{AllowedServices: services}, "true [] [] [] [other]"},
		"allowedServices of an Open tenant":        {hostAddresses{nodesKnown: true}, v1alpha1.Isolation{Network: v1alpha1.NetworkOpen, AllowedServices: services}, "true [] [] [10.0.0.1/32] []"},
		"Cilium with no Open tenant":               {hostAddresses{nodesKnown: true, cilium: true}, v1alpha1.Isolation{}, "false [] [] [] []"},
		"Cilium with an Open tenant":               {hostAddresses{nodesKnown: true, cilium: true}, open, "false [] [] [] []"},
		"a standalone cluster that lists no nodes": {hostAddresses{}, open, "false [] [] [] []"},
	} {
		tenants := make([]v1alpha1.Tenant, 2)
		tenants[0].Name, tenants[1].Name, tenants[1].Spec.Isolation = "own", "other", test.other
		network := buildNetworkMap(test.host, tenants, pods, nil).getIngressSettings(&translate.Tenant{Name: "own", HostNamespace: "sublet-own"})
		if actual := fmt.Sprint(network.RestrictIngress, network.PodRanges, network.NodeAddresses, network.ForeignPods, network.ClientTenants); actual != test.expected {
			t.Errorf("%s: got %s, expected %s", name, actual, test.expected)
		}
	}
}

func TestReleasedAddressesStayUntilPruned(t *testing.T) {
	pod := corev1.Pod{Status: corev1.PodStatus{PodIPs: []corev1.PodIP{{IP: "10.0.0.1"}}}}
	before, after := buildNetworkMap(hostAddresses{}, nil, []corev1.Pod{pod}, nil), buildNetworkMap(hostAddresses{}, nil, nil, nil)
	if after.retainUnconfinedPods(before); len(before.unconfinedPods) != 1 || !reflect.DeepEqual(before, after) {
		t.Errorf("got %v, expected %v, which needs no reconcile", after, before)
	}
}

func TestCalicoPoolsWithPodsAreClosed(t *testing.T) {
	var pools []unstructured.Unstructured
	for _, spec := range []map[string]any{
		{"cidr": "2001:db8:1::/48"},
		{"cidr": "198.51.100.0/24", "allowedUses": []any{"Workload", "Tunnel"}},
		{"cidr": "203.0.113.0/24", "allowedUses": []any{"LoadBalancer"}},
		{"cidr": "192.0.2.0/24", "disabled": true},
		{"cidr": "192.168.0.0/16"},
	} {
		pools = append(pools, unstructured.Unstructured{Object: map[string]any{"spec": spec}})
	}
	network := buildNetworkMap(hostAddresses{podRanges: getCalicoPodRanges(pools)}, nil, nil, nil)
	if actual, expected := fmt.Sprint(network.listPublicRanges(netip.Prefix{})), "[198.51.100.0/24 2001:db8:1::/48]"; actual != expected {
		t.Errorf("got %s, expected %s", actual, expected)
	}
}
