//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func connects(address string) string {
	return "nc -zw2 " + strings.Replace(address, ":", " ", 1) + " && echo open || echo blocked"
}

func awaitIsolation(t *testing.T, s *Server, u *user, reason string) {
	t.Helper()
	Await(t, s.Host, u.Name, func(tenant *v1alpha1.Tenant) error {
		isolated := meta.FindStatusCondition(tenant.Status.Conditions, v1alpha1.ConditionNetworkIsolated)
		return Holds(isolated != nil && isolated.Reason == reason, "the condition is %+v", isolated)
	})
}

func walls(t *testing.T, s *Server, u *user) {
	awaitIsolation(t, s, u, "Enforced")
	open := createTenant(t, s, "isolation: {network: Open}")
	defer s.DeleteTenants(t, open.Name)
	awaitIsolation(t, s, open, "Open")

	// A Service of the host's own.
	host := &user{Tenant: &Tenant{Cluster: s.Host}, shell: s.Shell}
	namespace := "shared-" + u.Name
	host.kubectl(t, "create namespace "+namespace)
	defer host.kubectl(t, "delete --wait=false namespace "+namespace)
	host.run(t, namespace+"/db", "")
	host.kubectl(t, "expose pod db --port=80 --target-port=8080 -n "+namespace)
	db := Await[corev1.Service](t, s.Host, namespace+"/db", nil).Spec.ClusterIP + ":80"

	u.run(t, "client", "")
	open.run(t, "client", "")
	closed := []string{
		db,
		Await[corev1.Service](t, s.Host, "kubernetes", nil).Spec.ClusterIP + ":443",
		Await[corev1.Service](t, s.Host, open.HostNamespace+"/"+v1alpha1.APIService, nil).Spec.ClusterIP + ":443",
		u.ReadyPod(t, "client").Status.HostIP + ":10250",
	}
	for _, address := range closed {
		open.expect(t, "client", connects(address), "open")
		u.expect(t, "client", connects(address), "blocked")
	}
	u.expect(t, "client", connects("kubernetes.default:443"), "open")

	s.Host.Put(t, "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, metadata: {name: %s}, spec: {isolation: {allowedServices: [%s/db]}}}", u.Name, namespace)
	u.expect(t, "client", reach("db."+namespace+".host"), "db")
	u.expect(t, "client", connects(closed[1]), "blocked")
}

// TestAHostThatIgnoresPolicies stands for one with a policy that opens everything to the probe.
func TestAHostThatIgnoresPolicies(t *testing.T) {
	s := Install(t)
	s.Stop(syscall.SIGTERM)
	s.Host.Put(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: %s, name: open}, spec: {podSelector: {}, policyTypes: [Egress], egress: [{}]}}", v1alpha1.SystemNamespace)
	defer s.Shell.Run(t, "kubectl", "delete", "networkpolicy", "open", "-n", v1alpha1.SystemNamespace)
	s.Restart()
	u := createTenant(t, s, "")
	defer s.DeleteTenants(t, u.Name)
	awaitIsolation(t, s, u, "NotEnforced")
	Must(t, Contains(s.Shell.Run(t, s.Program, "describe", u.Name), "ignores NetworkPolicies"))
	u.kubectl(t, "run web --image="+nginx)
	Await(t, u.Cluster, "web", func(pod *corev1.Pod) error { return Contains(pod.Status.String(), "ignores NetworkPolicies") })
	Edit(t, s.Host, u.Name, "", func(tenant *v1alpha1.Tenant) { tenant.Spec.Isolation.Network = v1alpha1.NetworkOpen })
	u.ReadyPod(t, "web")
}

// checkIngressIsolation connects to an isolated tenant's pod from an Open tenant, and from each part of the host that must reach it.
func checkIngressIsolation(t *testing.T, s *Server, u *user) {
	open := createTenant(t, s, "isolation: {network: Open}")
	defer s.DeleteTenants(t, open.Name)
	host, namespace := &user{Tenant: &Tenant{Cluster: s.Host}, shell: s.Shell}, "monitoring-"+u.Name
	host.kubectl(t, "create namespace "+namespace)
	defer host.kubectl(t, "delete --wait=false namespace "+namespace)
	web, scraper := u.run(t, "web", "")+":8080", namespace+"/scraper"
	host.run(t, scraper, "")
	open.run(t, "client", "")
	u.run(t, "client", "")
	u.kubectl(t, "expose pod web --type=NodePort --port=80 --target-port=8080")
	nodePort, nodes := Await[corev1.Service](t, u.Cluster, "web", nil).Spec.Ports[0].NodePort, &corev1.NodeList{}
	Must(t, s.Host.List(t.Context(), nodes))

	checkSources := func() {
		u.expect(t, "client", reach(web), "web")
		host.expect(t, scraper, reach(web), "web")
		for _, node := range nodes.Items {
			url := fmt.Sprintf("http://%s/hostname", net.JoinHostPort(node.Status.Addresses[0].Address, fmt.Sprint(nodePort)))
			Eventually(t, func() error { return Same(fetch(t, url, "web"), "web") })
		}
		_, err := u.Typed.CoreV1().Pods("default").ProxyGet("http", "web", "8080", "hostname", nil).DoRaw(t.Context())
		Must(t, err)
		open.expect(t, "client", connects(nodes.Items[0].Status.Addresses[0].Address+":10250"), "open")
		Must(t, Same(open.try(t, "client", reach(web)).Out, "blocked\n"))
	}
	checkSources()
	const policy = "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p}, spec: {podSelector: {}, policyTypes: [Ingress], ingress: [%s]}}"
	u.Put(t, policy, "")
	u.expect(t, "client", reach(web), "blocked")
	host.expect(t, scraper, reach(web), "blocked")
	u.Put(t, policy, "{}, {from: [{namespaceSelector: {}}, {ipBlock: {cidr: 0.0.0.0/0}}]}")
	checkSources()

	dns := u.try(t, "client", "awk '/^nameserver/ { print $2 }' /etc/resolv.conf").Out
	lookUp := "dig +short +time=1 +tries=1 @" + strings.TrimSpace(dns) + " dns-version.cluster.local TXT | grep -c 1.1.0"
	u.expect(t, "client", lookUp, "1")
	Must(t, Same(open.try(t, "client", lookUp).Out, "0\n"))
}

// TestNoContainerStartsBeforeItsPolicy has pods connect to a host pod as their first action.
func TestNoContainerStartsBeforeItsPolicy(t *testing.T) {
	s := Install(t)
	host, namespace := &user{Tenant: &Tenant{Cluster: s.Host}, shell: s.Shell}, "target-"+rand.String(6)
	host.kubectl(t, "create namespace "+namespace)
	defer host.kubectl(t, "delete --wait=false namespace "+namespace)
	target := host.run(t, namespace+"/db", "") + ":8080"
	const spec = "isolation: {podSecurity: restricted}, quota: {limits.cpu: 4, limits.memory: 1Gi}"
	users := []*user{createTenant(t, s, spec), createTenant(t, s, gatewayMode+", "+spec)}
	defer s.DeleteTenants(t, users[0].Name, users[1].Name)
	createPod := func(u *user, name, nodeSelector string) {
		u.Put(t, `
apiVersion: v1
kind: Pod
metadata: {name: %s}
spec:
  restartPolicy: Never
  nodeSelector: {%s}
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
  - name: main
    image: %s
    command: [sh, -c, '%s']
    resources: {limits: {cpu: 200m, memory: 32Mi}}
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}`, name, nodeSelector, agnhost, connects(target))
	}
	checkBlocked := func(u *user, name string) {
		pod := Await(t, u.Cluster, name, func(pod *corev1.Pod) error { return Same(pod.Status.Phase, corev1.PodSucceeded) })
		Must(t, errors.Join(Same(u.kubectl(t, "logs "+name), "blocked"), Same(len(pod.Spec.InitContainers)+len(pod.Status.InitContainerStatuses), 0)))
	}
	for _, u := range users {
		awaitIsolation(t, s, u, "Enforced")
		createPod(u, "default-policy", "")
		checkBlocked(u, "default-policy")
		u.Put(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny-all}, spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}")
		createPod(u, "own-policy", "")
		checkBlocked(u, "own-policy")
		createPod(u, "server-down", "example.com/test: "+namespace)
		Await(t, u.Cluster, "server-down", func(pod *corev1.Pod) error { return Contains(pod.Status.String(), corev1.PodReasonUnschedulable) })
	}

	s.Stop(syscall.SIGTERM)
	host.kubectl(t, "label nodes --all --overwrite example.com/test="+namespace)
	defer host.kubectl(t, "label nodes --all example.com/test-")
	for _, u := range users {
		host.kubectl(t, "wait pods -A --timeout=2m --for=jsonpath={.status.phase}=Succeeded -l "+v1alpha1.TenantLabel+"="+u.Name+",!"+v1alpha1.ComponentLabel)
	}
	s.Restart()
	for _, u := range users {
		checkBlocked(u, "server-down")
	}
}
