package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

// networkEnvironment is a host whose server has an address other than loopback, and so probes. The host's
// pods are simulated, so the test makes the probe pods' connections, and evaluates the host's policies itself.
type networkEnvironment struct {
	*world
	// leakCount is how many connections of a probe pod get past its policy. If it is negative, the pod never starts.
	leakCount atomic.Int32
	tenants   map[string]*Tenant
}

func startNetworkEnvironment(t *testing.T) *networkEnvironment {
	t.Helper()
	addresses, err := net.InterfaceAddrs()
	Must(t, err)
	index := slices.IndexFunc(addresses, func(address net.Addr) bool {
		network, ok := address.(*net.IPNet)
		return ok && network.IP.To4() != nil && network.IP.IsGlobalUnicast()
	})
	if index < 0 {
		t.Skip("this machine has no IPv4 address other than loopback")
	}
	env := &networkEnvironment{world: ownWorld(t), tenants: map[string]*Tenant{}}
	env.address = net.JoinHostPort(addresses[index].(*net.IPNet).IP.String(), "0")
	go env.simulateProbePods(t.Context())
	env.restartServer(t, 0)
	for name, spec := range map[string]string{"Virtual": "", "Gateway": "mode: Gateway", "Open": "isolation: {network: Open}"} {
		env.tenants[name] = env.NewTenant(t, spec)
	}
	for _, tenant := range env.tenants {
		runPod(t, tenant, "web")
	}
	return env
}

func (e *networkEnvironment) restartServer(t *testing.T, leakCount int32) {
	t.Helper()
	Must(t, e.stop())
	e.leakCount.Store(leakCount)
	Must(t, e.serve("data"))
}

func (e *networkEnvironment) simulateProbePods(ctx context.Context) {
	started := map[types.UID]bool{}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		pods := &corev1.PodList{}
		_ = e.List(ctx, pods, client.InNamespace(v1alpha1.SystemNamespace), client.HasLabels{"sublet.dev/probe"})
		for _, pod := range pods.Items {
			if started[pod.UID] || e.leakCount.Load() < 0 {
				continue
			}
			started[pod.UID] = true
			args := pod.Spec.Containers[0].Command[4:]
			token, server, closedPort, openPort, reachable := args[0], args[1], args[2], args[3], args[4:]
			if e.Get(ctx, client.ObjectKeyFromObject(&pod), &networkingv1.NetworkPolicy{}) == nil {
				for range e.leakCount.Load() {
					sendProbeLine(ctx, net.JoinHostPort(server, closedPort), token)
				}
				reachable = nil
			}
			if e.leakCount.Load() < ignoredLeakCount {
				sendProbeLine(ctx, net.JoinHostPort(server, openPort), token+" "+strings.Join(reachable, " "))
			}
		}
	}, 50*time.Millisecond)
}

// ignoredLeakCount is that of a host that ignores policies: every try of a probe pod gets through.
const ignoredLeakCount = 20

func sendProbeLine(ctx context.Context, address, line string) {
	if conn, err := new(net.Dialer).DialContext(ctx, "tcp", address); err == nil {
		_, _ = fmt.Fprintln(conn, line)
		_, _ = io.Copy(io.Discard, conn)
		_ = conn.Close()
	}
}

// networkPeer is one end of a connection. An address outside the cluster has no namespace.
type networkPeer struct {
	namespace                  string
	namespaceLabels, podLabels labels.Set
	address                    string
}

func (e *networkEnvironment) getHostPod(t *testing.T, mode, name string, check func(*corev1.Pod) error) *corev1.Pod {
	t.Helper()
	tenant := e.tenants[mode]
	if mode != "Gateway" {
		return Await(t, e.Cluster, onHost(tenant, name), check)
	}
	view := translate.NewView(tenant.Name, Await[v1alpha1.Tenant](t, e.Cluster, tenant.Name, nil).UID)
	return Await(t, e.Cluster, view.HostNamespace("default")+"/"+name, check)
}

func (e *networkEnvironment) getPeer(t *testing.T, mode, name string) networkPeer {
	t.Helper()
	pod := e.getHostPod(t, mode, name, nil)
	return networkPeer{pod.Namespace, Await[corev1.Namespace](t, e.Cluster, pod.Namespace, nil).Labels, pod.Labels, pod.Status.PodIP}
}

func matchesLabels(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return selector == nil || err == nil && parsed.Matches(set)
}

// matchesPeers lets an ipBlock match pods, as kube-router and Calico do.
func matchesPeers(peers []networkingv1.NetworkPolicyPeer, namespace string, remote networkPeer) bool {
	contains := func(cidr string) bool {
		return netip.MustParsePrefix(cidr).Contains(netip.MustParseAddr(remote.address))
	}
	return len(peers) == 0 || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
		if peer.IPBlock != nil {
			return contains(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, contains)
		}
		return remote.namespace != "" && (peer.NamespaceSelector != nil || remote.namespace == namespace) &&
			matchesLabels(peer.NamespaceSelector, remote.namespaceLabels) && matchesLabels(peer.PodSelector, remote.podLabels)
	})
}

// isAllowed evaluates the rules with no ports of the host's policies that select local.
func (e *networkEnvironment) isAllowed(t *testing.T, direction networkingv1.PolicyType, local, remote networkPeer) bool {
	t.Helper()
	policies, selected, allowed := &networkingv1.NetworkPolicyList{}, false, false
	Must(t, e.List(t.Context(), policies, client.InNamespace(local.namespace)))
	for _, policy := range policies.Items {
		if !slices.Contains(policy.Spec.PolicyTypes, direction) || !matchesLabels(&policy.Spec.PodSelector, local.podLabels) {
			continue
		}
		selected = true
		for _, rule := range policy.Spec.Ingress {
			allowed = allowed || direction == networkingv1.PolicyTypeIngress && len(rule.Ports) == 0 && matchesPeers(rule.From, local.namespace, remote)
		}
		for _, rule := range policy.Spec.Egress {
			allowed = allowed || direction == networkingv1.PolicyTypeEgress && len(rule.Ports) == 0 && matchesPeers(rule.To, local.namespace, remote)
		}
	}
	return allowed || !selected
}

// waitForSources waits until exactly the expected sources, by name, may connect to the pod "web" of a tenant.
func (e *networkEnvironment) waitForSources(t *testing.T, mode string, sources map[string]networkPeer, expected string) {
	t.Helper()
	Eventually(t, func() error {
		web, allowed := e.getPeer(t, mode, "web"), []string{}
		for name, source := range sources {
			if e.isAllowed(t, networkingv1.PolicyTypeIngress, web, source) {
				allowed = append(allowed, name)
			}
		}
		slices.Sort(allowed)
		return Same(strings.Join(allowed, " "), expected)
	})
}

func (e *networkEnvironment) setPodAddresses(t *testing.T, mode, name string, addresses ...string) {
	t.Helper()
	host := e.getHostPod(t, mode, name, nil)
	Edit(t, e.Cluster, host.Namespace+"/"+host.Name, "status", func(pod *corev1.Pod) {
		pod.Status.PodIP, pod.Status.PodIPs = addresses[0], nil
		for _, address := range addresses {
			pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: address})
		}
	})
}

func (e *networkEnvironment) waitForIsolation(t *testing.T, mode string, words ...string) {
	t.Helper()
	Await(t, e.Cluster, e.tenants[mode].Name, func(tenant *v1alpha1.Tenant) error {
		return Contains(meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionNetworkIsolated).String(), words...)
	})
}

func TestNetworkIsolation(t *testing.T) {
	t.Parallel()
	env := startNetworkEnvironment(t)
	t.Run("ingress denies other tenants' pods", env.testIngress)
	t.Run("DNS denies other tenants' pods", env.testDNS)
	t.Run("egress denies public pod addresses", env.testPublicPodAddresses)
	t.Run("pods stay Pending if policies are ignored", env.testIgnoredPolicies)
	t.Run("pods wait for a policy that applies late", env.testLatePolicies)
}

func (e *networkEnvironment) testIngress(t *testing.T) {
	open := e.getPeer(t, "Open", "web")
	// No node declares a pod range yet, as with the AWS VPC CNI, where a load balancer has an address among the pods'.
	for _, mode := range []string{"Virtual", "Gateway"} {
		e.waitForSources(t, mode, map[string]networkPeer{"open": open, "own": e.getPeer(t, mode, "web"), "balancer": {address: "198.18.0.200"}}, "balancer own")
	}
	Edit(t, e.Cluster, "simulated-1", "", func(node *corev1.Node) {
		node.Spec.PodCIDR, node.Spec.PodCIDRs = "198.18.0.0/24", []string{"198.18.0.0/24"}
	})
	for _, mode := range []string{"Virtual", "Gateway"} {
		tenant := e.tenants[mode]
		sources := map[string]networkPeer{
			"open": open, "own": e.getPeer(t, mode, "web"), "internet": {address: "203.0.113.9"}, "tunnel": {address: "198.18.0.0"},
			"controller": {namespace: "ingress", address: "198.18.0.100"},
			"standalone": {namespace: "dev", podLabels: labels.Set{v1alpha1.TenantLabel: "dev"}, address: "198.18.0.101"},
			"unreported": {address: "198.18.0.102"},
		}
		const all = "controller internet own tunnel"
		e.waitForSources(t, mode, sources, all)
		for _, step := range []struct{ rules, expected string }{
			{"", ""},
			{"{}", all},
			{"{from: [{podSelector: {}}]}", "own"},
			{"{from: [{namespaceSelector: {}}]}", "controller own"},
			{"{from: [{ipBlock: {cidr: 198.18.0.0/25}}]}", "tunnel"},
			{"{from: [{ipBlock: {cidr: 198.18.0.64/26}}]}", ""},
			{"{from: [{ipBlock: {cidr: 0.0.0.0/0}}]}", all},
			{"{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [198.18.0.0/15]}}]}", "internet"},
		} {
			tenant.Put(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p}, spec: {podSelector: {}, policyTypes: [Ingress], ingress: [%s]}}", step.rules)
			e.waitForSources(t, mode, sources, step.expected)
		}
		// The tenant reads what it wrote, also after a patch of one field of a rule.
		tenant.Put(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p}, spec: {podSelector: {}, policyTypes: [Ingress], ingress: [{ports: [{port: 80}]}]}}")
		policy := Await[networkingv1.NetworkPolicy](t, tenant.Cluster, "p", nil)
		Must(t, tenant.Patch(t.Context(), policy, client.RawPatch(types.JSONPatchType, []byte(`[{"op": "remove", "path": "/spec/ingress/0/ports"}]`))))
		policy = Await[networkingv1.NetworkPolicy](t, tenant.Cluster, "p", nil)
		Must(t, errors.Join(Same(policy.Spec.Ingress, []networkingv1.NetworkPolicyIngressRule{{}}), Same(len(policy.Annotations), 0)))
		e.waitForSources(t, mode, sources, all)
	}

	// A new node's range is closed in the policies that are already there.
	Edit(t, e.Cluster, "simulated-2", "", func(node *corev1.Node) {
		node.Spec.PodCIDR, node.Spec.PodCIDRs = "198.18.1.0/24", []string{"198.18.1.0/24"}
	})
	for _, mode := range []string{"Virtual", "Gateway"} {
		sources := map[string]networkPeer{"pod": {address: "198.18.1.9"}, "bridge": {address: "198.18.1.1"}}
		e.waitForSources(t, mode, sources, "bridge")
		Must(t, e.tenants[mode].DeleteAllOf(t.Context(), &networkingv1.NetworkPolicy{}, client.InNamespace("default")))
		e.getHostPod(t, mode, "web", func(pod *corev1.Pod) error { return Same(pod.Labels["sublet.dev/ingress"], "default") })
		e.waitForSources(t, mode, sources, "bridge")
	}
	e.waitForSources(t, "Open", map[string]networkPeer{"isolated": e.getPeer(t, "Virtual", "web")}, "isolated")
}

func (e *networkEnvironment) testDNS(t *testing.T) {
	server := netip.MustParseAddrPort(e.address).Addr().String()
	query := func(mode string) int {
		service := Await[corev1.Service](t, e.Cluster, e.tenants[mode].HostNamespace+"/"+v1alpha1.DNSService, nil)
		reply, err := dns.ExchangeContext(t.Context(), new(dns.Msg).SetQuestion("kubernetes.default.svc.cluster.local.", dns.TypeA), net.JoinHostPort(server, service.Spec.Ports[0].TargetPort.String()))
		if err != nil {
			return dns.RcodeServerFailure
		}
		return reply.Rcode
	}
	Eventually(t, func() error { return Same(query("Virtual"), dns.RcodeSuccess) })
	runPod(t, e.tenants["Open"], "resolver")
	e.setPodAddresses(t, "Open", "resolver", server) // The test's queries have this source address.
	Eventually(t, func() error {
		return errors.Join(Same(query("Virtual"), dns.RcodeRefused), Same(query("Open"), dns.RcodeSuccess))
	})
}

func (e *networkEnvironment) testPublicPodAddresses(t *testing.T) {
	// The Gateway tenant's own policy is admitted before the addresses are known.
	const policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p}, spec: {podSelector: {}, policyTypes: [Egress], egress: [{to: [%s]}]}}"
	e.tenants["Gateway"].Put(t, policy, "{ipBlock: {cidr: '2000::/3'}}, {ipBlock: {cidr: 198.32.0.0/11}}, {ipBlock: {cidr: 203.0.113.0/24}}")
	written := Await[networkingv1.NetworkPolicy](t, e.tenants["Gateway"].Cluster, "p", nil)
	runPod(t, e.tenants["Virtual"], "public")
	e.setPodAddresses(t, "Virtual", "public", "198.51.100.7", "2001:db8:1:2::7")
	Edit(t, e.Cluster, "simulated-3", "status", func(node *corev1.Node) {
		node.Status.Addresses = append(node.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "2001:db8:1:3::1"})
	})
	for address, expected := range map[string]bool{
		"198.51.100.7": false, "198.51.100.8": false, "2001:db8:1:2::7": false, "2001:db8:1:2:ffff::8": false, "2001:db8:1:3:abcd::1": false,
		"203.0.113.9": true, "2001:db8:2::1": true,
	} {
		Eventually(t, func() error {
			isAllowed := func(mode string) bool {
				return e.isAllowed(t, networkingv1.PolicyTypeEgress, e.getPeer(t, mode, "web"), networkPeer{address: address})
			}
			return Holds(isAllowed("Virtual") == expected && isAllowed("Gateway") == expected, "egress to %s: expected allowed=%t", address, expected)
		})
	}
	Must(t, Same(Await[networkingv1.NetworkPolicy](t, e.tenants["Gateway"].Cluster, "p", nil).Spec, written.Spec))
}

func (e *networkEnvironment) testIgnoredPolicies(t *testing.T) {
	running := e.getHostPod(t, "Virtual", "web", nil)
	e.restartServer(t, ignoredLeakCount)
	for _, mode := range []string{"Virtual", "Gateway"} {
		tenant := e.tenants[mode]
		e.waitForIsolation(t, mode, "NotEnforced")
		tenant.Put(t, "%s", podYAML("pending", ""))
		pod := Await(t, tenant.Cluster, "pending", func(pod *corev1.Pod) error {
			return Contains(pod.Status.String(), "ignores NetworkPolicies", "spec.isolation.network")
		})
		Must(t, errors.Join(Same(pod.Status.Phase, corev1.PodPending), Same(pod.Spec.NodeName, "")))
		tenant.ReadyPod(t, "web")
	}
	Must(t, Same(e.getHostPod(t, "Virtual", "web", nil).UID, running.UID))
	runPod(t, e.tenants["Open"], "unaffected")

	gateway := e.tenants["Gateway"]
	Refused(t, gateway.TryApply(t.Context(), podYAML("placed", "nodeName: simulated-1")), "spec.isolation.network")
	kept := Edit(t, gateway.Cluster, "pending", "", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = nil })
	Must(t, Same(len(kept.Spec.SchedulingGates), 1))

	for mode, spec := range map[string]string{"Virtual": "", "Gateway": "mode: Gateway, "} {
		e.Put(t, tenantYAML, e.tenants[mode].Name, spec+"isolation: {network: Open}")
		e.tenants[mode].ReadyPod(t, "pending")
		e.Put(t, tenantYAML, e.tenants[mode].Name, spec+"isolation: {network: Isolated}")
		e.waitForIsolation(t, mode, "NotEnforced")
	}
}

func (e *networkEnvironment) testLatePolicies(t *testing.T) {
	const checksKey, checks = "sublet.dev/startup-checks", "node:10250"
	hasStartupChecks := func(pod *corev1.Pod) error {
		return errors.Join(Holds(len(pod.Spec.InitContainers) == 2 && pod.Spec.InitContainers[0].Name == "sublet-network", "the init containers are %v", pod.Spec.InitContainers),
			Contains(pod.Annotations[checksKey], checks))
	}
	manifest := func(name string) string {
		return podYAML(name, "initContainers: [{name: first, image: busybox}]")
	}
	for _, mode := range []string{"Virtual", "Gateway"} {
		e.tenants[mode].Put(t, "%s", podYAML("released", ""))
	}
	e.restartServer(t, 1)
	for _, mode := range []string{"Virtual", "Gateway"} {
		tenant := e.tenants[mode]
		e.waitForIsolation(t, mode, "Status:True", "late")
		tenant.ReadyPod(t, "released")
		e.getHostPod(t, mode, "released", func(pod *corev1.Pod) error { return Contains(pod.Annotations[checksKey], checks) })
		tenant.Put(t, "%s", manifest("late"))
		e.getHostPod(t, mode, "late", hasStartupChecks)
		shown := tenant.ReadyPod(t, "late")
		Must(t, Holds(!strings.Contains(fmt.Sprint(shown.Spec, shown.Status, shown.Annotations), "sublet-network"), "the tenant sees %v", shown))
		Edit(t, tenant.Cluster, "late", "", func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = "changed" })
		e.getHostPod(t, mode, "late", func(pod *corev1.Pod) error {
			return errors.Join(Same(pod.Spec.Containers[0].Image, "changed"), hasStartupChecks(pod))
		})
		exec := tenant.Typed.CoreV1().RESTClient().Post().Namespace("default").Resource("pods").Name("late").SubResource("exec")
		Refused(t, exec.Param("container", "sublet-network").Param("command", "sh").Param("stdout", "true").Do(t.Context()).Error(), "sublet-network is not valid")
	}

	// The stored result stands while no probe pod runs.
	e.Put(t, tenantYAML, e.tenants["Open"].Name, "isolation: {network: Open}, placement: {tolerations: [{key: example.com/pool, operator: Exists}]}")
	e.restartServer(t, -1)
	Eventually(t, func() error { // A probe pod can run wherever a tenant's can.
		probes := &corev1.PodList{}
		return errors.Join(e.List(t.Context(), probes, client.InNamespace(v1alpha1.SystemNamespace)), Contains(probes.String(), "example.com/pool"))
	})
	for mode, spec := range map[string]string{"Virtual": "", "Gateway": "mode: Gateway, "} {
		tenant := e.tenants[mode]
		Eventually(t, func() error { return tenant.TryApply(t.Context(), manifest("restarted")) })
		tenant.ReadyPod(t, "restarted")
		e.getHostPod(t, mode, "restarted", hasStartupChecks)
		// A pod must not wait for an address that the admin has opened since.
		e.Put(t, tenantYAML, tenant.Name, spec+"isolation: {allowedRanges: [0.0.0.0/0, '::/0']}")
		e.getHostPod(t, mode, "restarted", func(pod *corev1.Pod) error { return Same(pod.Annotations[checksKey], "delay "+e.address) })
		e.Put(t, tenantYAML, tenant.Name, spec+"isolation: {network: Open}")
		e.getHostPod(t, mode, "restarted", func(pod *corev1.Pod) error { return Same(pod.Annotations[checksKey], "") })
	}
}
