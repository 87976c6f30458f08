package integration

import (
	"errors"
	"regexp"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	. "github.com/sublet-dev/sublet/test/harness"
)

func TestWhichNodesShow(t *testing.T) {
	t.Parallel()
	const second = "{kubernetes.io/hostname: simulated-2}"
	for spec, want := range map[string][]string{
		"":                   nil,
		"nodes: {show: All}": {"simulated-1", "simulated-2", "simulated-3"},
		"nodes: {show: Selected, selector: " + second + "}":             {"simulated-2"},
		"nodes: {show: All}, placement: {nodeSelector: " + second + "}": {"simulated-2"},
	} {
		tenant := shared.NewTenant(t, spec)
		tenant.Put(t, "%s", workloadYAML("DaemonSet", "agent", ""))
		Eventually(t, func() error { return Same(tenant.Names(t, &corev1.NodeList{}), want) })
		Await(t, tenant.Cluster, "agent", func(d *appsv1.DaemonSet) error { return Same(int(d.Status.NumberReady), len(want)) })
	}
}

func TestServicesWorkWithNoNodes(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "nodes: {show: None}")
	newBackend(t, tenant, nil) // It waits for the Service's endpoint.
	Must(t, Same(tenant.Names(t, &corev1.NodeList{}), nil))
}

func TestPlacementWinsOverThePod(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "placement: {nodeSelector: {kubernetes.io/hostname: simulated-3}, tolerations: [{key: pool, operator: Exists}]}")
	tenant.Put(t, "%s", podYAML("web", "nodeSelector: {kubernetes.io/hostname: simulated-1}"))
	Must(t, Same(tenant.ReadyPod(t, "web").Spec.NodeName, "simulated-3"))
	Must(t, Contains(Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "web"), nil).String(), "Key:pool"))
}

func TestObfuscation(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "nodes: {show: All, obfuscate: true}")
	tenant.Put(t, "%s", workloadYAML("DaemonSet", "agent", ""))
	Await(t, tenant.Cluster, "agent", func(d *appsv1.DaemonSet) error { return Same(d.Status.NumberReady, 3) })
	node := tenant.Names(t, &corev1.NodeList{})[0]
	tenant.Put(t, "%s", podYAML("web", "nodeSelector: {kubernetes.io/hostname: "+node+"}"))
	Must(t, Same(tenant.ReadyPod(t, "web").Spec.NodeName, node))
	awaitEvent(t, tenant, "Scheduled", "default/web to "+node)
	for _, kind := range []string{"nodes", "pods", "events"} {
		Must(t, Same(regexp.MustCompile(`simulated|127\.0\.0\.1|4Ti`).FindString(mustGet(t, tenant.Cluster, "/api/v1/"+kind)), ""))
	}
}

func TestOwnScheduler(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "nodes: {show: All, scheduler: Tenant}")
	tenant.Put(t, "{apiVersion: v1, kind: Node, metadata: {name: mine}, spec: {unschedulable: true}}")
	Edit(t, tenant.Cluster, "simulated-2", "", func(node *corev1.Node) { node.Labels["disk"] = "fast" })
	Edit(t, tenant.Cluster, "simulated-2", "status", func(node *corev1.Node) { node.Status.Capacity["example.com/dongle"] = resource.MustParse("1") })
	tenant.Put(t, "%s", podYAML("web", `nodeSelector: {disk: fast}, initContainers: [{name: init, image: x, resources: {limits: {example.com/dongle: "1"}}}]`))
	Must(t, Same(tenant.ReadyPod(t, "web").Spec.NodeName, "simulated-2"))

	Edit(t, tenant.Cluster, "simulated-2", "", func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "drain", Effect: corev1.TaintEffectNoExecute})
	})
	AwaitGone[corev1.Pod](t, tenant.Cluster, "web")
	host := Await[corev1.Node](t, shared.Cluster, "simulated-2", nil)
	Must(t, errors.Join(Same(host.Labels["disk"], ""), Same(host.Spec.Taints, nil), Same(len(tenant.Names(t, &corev1.NodeList{})), 4)))
}
