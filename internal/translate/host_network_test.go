package translate

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

func TestMergePrefixesKeepsEveryAddress(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var ranges []netip.Prefix
		for range random.IntN(12) {
			ranges = append(ranges, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(random.IntN(32))}), 29+random.IntN(4)).Masked())
		}
		merged := MergePrefixes(ranges)
		for last := range byte(33) {
			contains := func(prefix netip.Prefix) bool { return prefix.Contains(netip.AddrFrom4([4]byte{10, 0, 0, last})) }
			if slices.ContainsFunc(ranges, contains) != slices.ContainsFunc(merged, contains) {
				t.Fatalf("%v became %v, which differs at 10.0.0.%d", ranges, merged, last)
			}
		}
	}
	if merged := MergePrefixes(prefixes("10.0.2.0/23", "::/0", "10.0.1.0/24", "10.0.0.0/24", "10.0.0.8/32")); !slices.Equal(merged, prefixes("10.0.0.0/22", "::/0")) {
		t.Errorf("got %v, expected 10.0.0.0/22 and ::/0", merged)
	}
}

func TestShownPolicyUndoesHostPolicy(t *testing.T) {
	tenant, empty := gatewayTenant(), &networkingv1.NetworkPolicy{}
	tenant.Network = HostNetwork{RestrictIngress: true, PodRanges: prefixes("10.244.0.0/16")}
	policy := parse[networkingv1.NetworkPolicy](t, `spec: {ingress: [{}, {from: [{ipBlock: {cidr: 10.244.1.0/24}}]}, {from: [{ipBlock: {cidr: 010.244.2.0/24}}]}, {from: [{podSelector: {}}]}]}`)
	host := tenant.HostPolicy(policy, empty)
	if sources := host.Spec.Ingress[2].From; sources[0].IPBlock != nil {
		t.Errorf("a pod range with leading zeros stayed open: %v", sources)
	}
	stripped, shifted := host.DeepCopy(), host.DeepCopy()
	stripped.Annotations, shifted.Spec.Ingress = nil, slices.Concat(host.Spec.Ingress[3:], host.Spec.Ingress[:1])
	open := gatewayTenant()
	for name, pair := range map[string][2][]networkingv1.NetworkPolicyIngressRule{
		"shown":              {ShownPolicy(host).Spec.Ingress, policy.Spec.Ingress},
		"admitted twice":     {tenant.HostPolicy(host, empty).Spec.Ingress, host.Spec.Ingress},
		"annotation removed": {ShownPolicy(tenant.HostPolicy(stripped, host)).Spec.Ingress, policy.Spec.Ingress},
		"rules moved":        {ShownPolicy(tenant.HostPolicy(shifted, host)).Spec.Ingress, slices.Concat(policy.Spec.Ingress[3:], policy.Spec.Ingress[:1])},
		"tenant opened":      {open.HostPolicy(host, host).Spec.Ingress, policy.Spec.Ingress},
	} {
		if !equality.Semantic.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %v, expected %v", name, pair[0], pair[1])
		}
	}
}

func TestHostPolicyRestrictsEgressOfATenantThatWasOpen(t *testing.T) {
	policy := parse[networkingv1.NetworkPolicy](t, `spec: {egress: [{}, {to: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}`)
	host := gatewayTenant().HostPolicy(policy, policy)
	if allowsAddress(host.Spec.Egress, netip.MustParseAddr("10.0.0.1")) || !allowsAddress(host.Spec.Egress, netip.MustParseAddr("1.1.1.1")) {
		t.Errorf("the host's rules are %v, expected public addresses only", host.Spec.Egress)
	}
	if shown := ShownPolicy(host); !equality.Semantic.DeepEqual(shown.Spec, policy.Spec) {
		t.Errorf("the tenant sees %v, expected %v", shown.Spec, policy.Spec)
	}
}

func TestRestrictedOpenEgressSelectsNoIsolatedTenant(t *testing.T) {
	policy := parse[networkingv1.NetworkPolicy](t, `spec: {egress: [{}]}`)
	virtual, gateway := teamA(), gatewayTenant()
	for _, tenant := range []*Tenant{virtual, gateway} {
		tenant.Spec.Isolation.Network, tenant.Network = v1alpha1.NetworkOpen, HostNetwork{RestrictOpenEgress: true, OpenTenants: []string{"open"}}
	}
	for name, rules := range map[string][]networkingv1.NetworkPolicyEgressRule{
		"default": virtual.DefaultPolicies()[isolationPolicy].Egress,
		"Virtual": virtual.NetworkPolicy(policy, nil).Spec.Egress,
		"Gateway": gateway.HostPolicy(policy, policy).Spec.Egress,
	} {
		reaches := func(namespaceLabels labels.Set) bool {
			return len(rules[0].To) == 0 || slices.ContainsFunc(rules[0].To, func(peer networkingv1.NetworkPolicyPeer) bool {
				return selects(peer.NamespaceSelector, namespaceLabels)
			})
		}
		if reaches(labels.Set{v1alpha1.TenantLabel: "isolated"}) || !reaches(labels.Set{v1alpha1.TenantLabel: "open"}) || !reaches(nil) || !allowsAddress(rules, netip.MustParseAddr("10.0.0.1")) {
			t.Errorf("%s: the rules are %v, expected all but isolated tenants' namespaces", name, rules)
		}
	}
}

func TestControlPlaneOpensOnlyTLSPortsToOtherTenants(t *testing.T) {
	tenant := teamA()
	tenant.Network = HostNetwork{RestrictIngress: true, PodRanges: prefixes("10.244.0.0/16")}
	for _, rule := range tenant.ControlPlanePolicy().Ingress {
		if len(rule.From) == 0 && (allowsPort(rule.Ports, corev1.ProtocolUDP, OwnDNSPort) || allowsPort(rule.Ports, corev1.ProtocolTCP, OwnMetricsPort)) {
			t.Errorf("every source reaches DNS or metrics through %v", rule)
		}
	}
}

func TestStartupChecksPrecedeEveryContainerAndSurviveUpdates(t *testing.T) {
	tenant := teamA()
	pod := parse[corev1.Pod](t, `{metadata: {name: web}, spec: {subdomain: web, containers: [{name: main, image: a, resources: {requests: {cpu: 1}}}],
  securityContext: {sysctls: [{name: net.ipv4.ip_local_port_range, value: "1024 1024"}]}}}`)
	before, _ := tenant.Pod(pod, surroundings())
	tenant.Network.StartupChecks = []string{"node:10250"}
	host, err := tenant.Pod(pod, surroundings())
	if err != nil || !isNetworkHelper(host.Spec.InitContainers[0]) || host.Annotations[startupChecksKey] != "delay node:10250" {
		t.Fatalf("the host pod is %v, with the error %v", host, err)
	}
	if updated := UpdatedPod(before, host); !equality.Semantic.DeepEqual(updated.Spec, before.Spec) || ResizedPod(before, host) != nil {
		t.Errorf("the spec of a pod from before the checks changed to %v", updated.Spec)
	}

	pod.Spec.Containers[0].Resources.Requests, pod.Spec.EphemeralContainers = corev1.ResourceList{"cpu": {}}, make([]corev1.EphemeralContainer, 1)
	changed, _ := tenant.Pod(pod, surroundings())
	resized := ResizedPod(host, changed)
	if requests := resized.Spec.InitContainers[0].Resources.Requests; !requests.Cpu().IsZero() {
		t.Errorf("after a resize the init container still reserves %v", requests)
	}
	if spec := WithoutHelperResize(resized, host).Spec; !equality.Semantic.DeepEqual(spec.InitContainers, host.Spec.InitContainers) || !spec.Containers[0].Resources.Requests.Cpu().IsZero() {
		t.Errorf("the resize for an earlier host is %v", spec)
	}
	if DebuggedPod(host, changed) != nil || CheckEphemeralContainers(changed, host) == nil {
		t.Error("an ephemeral container was added before the checks passed")
	}
	host.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: networkHelper, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
	if DebuggedPod(host, changed) == nil || CheckEphemeralContainers(changed, host) != nil {
		t.Error("an ephemeral container was held back after the checks passed")
	}
}
