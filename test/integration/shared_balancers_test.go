package integration

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

const listening = "Listening"

// newPool has a namespace of the same name on the host.
func newPool(t *testing.T, spec string) (name string, claim func(name, spec string, words ...string) v1alpha1.SharedLoadBalancerStatus) {
	t.Helper()
	pool := makeNamespaces(t, shared.Cluster, "pool-"+rand.String(5), 1)[0]
	shared.PutPool(t, pool, spec)
	shared.ProvideAddresses(t, pool)
	return pool, func(name, spec string, words ...string) v1alpha1.SharedLoadBalancerStatus {
		t.Helper()
		shared.Put(t, "%s", ClaimYAML(pool+"/"+name, "pool: "+pool+", "+spec))
		return shared.AwaitClaim(t, pool+"/"+name, words...)
	}
}

func balancers(t *testing.T, host *Cluster, pool string) []corev1.Service {
	t.Helper()
	services := &corev1.ServiceList{}
	Must(t, host.List(t.Context(), services, client.MatchingLabels{v1alpha1.PoolKey: pool}))
	return services.Items
}

// routes is where a pool's ports lead, as kube-proxy would work it out.
func routes(t *testing.T, pool string) (all []string) {
	t.Helper()
	for _, service := range balancers(t, shared.Cluster, pool) {
		list := &discoveryv1.EndpointSliceList{}
		Must(t, shared.List(t.Context(), list, client.MatchingLabels{discoveryv1.LabelServiceName: service.Name}))
		for _, slice := range list.Items {
			for _, target := range slice.Ports {
				from := "nothing"
				if i := slices.IndexFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return port.Name == *target.Name }); i >= 0 {
					from = fmt.Sprint(service.Spec.Ports[i].Port, "/", *target.Protocol)
				}
				for _, endpoint := range slice.Endpoints {
					all = append(all, fmt.Sprintf("%s %s:%d", from, endpoint.Addresses[0], *target.Port))
				}
			}
		}
	}
	return slices.Sorted(slices.Values(all))
}

func TestClaimsShareAndAreEditedInPlace(t *testing.T) {
	t.Parallel()
	pool, claim := newPool(t, "removeEmptyAfter: 1s, annotations: {example.com/tier: gold}")
	shared.Put(t, `{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: db, labels: {app: db}}, spec: {containers: [{name: main, image: x, ports: [{name: sql, containerPort: 5432}]}]}}`, pool)
	ip := shared.ReadyPod(t, pool+"/db").Status.PodIP
	db := claim("db", "ports: [{port: 4001, targetPort: sql}, {targetPort: 53}, {targetPort: 53, protocol: UDP}]", listening)
	Must(t, Same(db.Summary, "4001/TCP,10000/TCP,10000/UDP"))
	Must(t, Same(claim("web", "ports: [{targetPort: 80}]", listening).Address, db.Address))
	Eventually(t, func() error {
		return Same(routes(t, pool), []string{"10000/TCP " + ip + ":53", "10000/UDP " + ip + ":53", "4001/TCP " + ip + ":5432"})
	})
	before := balancers(t, shared.Cluster, pool)[0]
	Must(t, Same(before.Annotations["example.com/tier"], "gold"))

	Must(t, Same(claim("db", "ports: [{targetPort: 53, protocol: UDP}, {port: 4002, targetPort: 1}]", listening).Summary, "10000/UDP,4002/TCP"))
	Must(t, Same(claim("db", "ports: [{port: 10001}]", "Conflict", "10001 is taken").Summary, "10000/UDP,4002/TCP"))
	after := balancers(t, shared.Cluster, pool)[0]
	Must(t, Same(after.Spec.Ports[len(after.Spec.Ports)-1], before.Spec.Ports[len(before.Spec.Ports)-1])) // The neighbour's, with its node port.

	// A port that is taken everywhere opens another balancer.
	Must(t, Holds(claim("rival", "ports: [{port: 4002}]", listening).Address != db.Address, "it is on the same one"))
	Must(t, shared.Delete(t.Context(), Await[corev1.Pod](t, shared.Cluster, pool+"/db", nil)))
	Eventually(t, func() error { return Same(routes(t, pool), nil) })
	Must(t, shared.DeleteAllOf(t.Context(), &v1alpha1.SharedLoadBalancer{}, client.InNamespace(pool)))
	Eventually(t, func() error { return Same(len(balancers(t, shared.Cluster, pool)), 0) })
}

func TestBadClaimsSayWhy(t *testing.T) {
	t.Parallel()
	pool, claim := newPool(t, "capacity: 2, maxBalancers: 1, ports: {from: 4000, to: 4999}")
	good := claim("good", "ports: [{port: 4001}]", listening)
	for spec, words := range map[string][]string{
		"ports: [{port: 80}]":                                    {"Invalid", "outside 4000 to 4999"},
		"ports: [{port: 4002}, {port: 4002}]":                    {"Invalid", "duplicate"},
		"ports: [{targetPort: 'no good'}]":                       {"Invalid", "targetPort"},
		"ports: [{port: 4002}], sourceRanges: [everyone]":        {"Invalid", "not a CIDR"},
		"ports: [{port: 4002}], weight: 3":                       {"Invalid", "weight"},
		"ports: [{port: 4001}]":                                  {"PoolFull", "4001 is taken"},
		"ports: [{port: 4002}], sessionAffinity: ClientIP":       {"PoolFull", "session affinity"},
		"ports: [{port: 4002}], antiAffinity: {}":                {"PoolFull", "anti-affinity"},
		"ports: [{port: 4002}], affinity: {matchLabels: {a: b}}": {"Affinity"},
	} {
		Must(t, Same(claim("bad", spec, words...).Address, ""))
	}
	for spec, want := range map[string]string{"ports: [{port: 70000}]": "65535", "ports: [{port: 4002}], externalTrafficPolicy: Local": "one health check", "ports: [{}]": "give a port"} {
		Refused(t, shared.TryApply(t.Context(), ClaimYAML(pool+"/refused", spec)), want)
	}
	Must(t, Same(shared.AwaitClaim(t, pool+"/good"), good))

	// The pool can come after its claim, and room after both.
	shared.Put(t, "%s", ClaimYAML(pool+"/early", "pool: "+pool+"-late, ports: [{port: 80}]"))
	shared.AwaitClaim(t, pool+"/early", "NoPool")
	shared.PutPool(t, pool+"-late", "namespaceSelector: {matchLabels: {team: others}}")
	shared.AwaitClaim(t, pool+"/early", "NotAllowed")
	shared.PutPool(t, pool+"-late", "")
	shared.AwaitClaim(t, pool+"/early", "Provisioning")
	balancer := balancers(t, shared.Cluster, pool+"-late")[0]
	Must(t, shared.Create(t.Context(), &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: balancer.Namespace, GenerateName: "failed-"},
		InvolvedObject: corev1.ObjectReference{Kind: "Service", Namespace: balancer.Namespace, Name: balancer.Name, UID: balancer.UID},
		Type:           corev1.EventTypeWarning, Reason: "SyncLoadBalancerFailed", Message: "out of addresses", LastTimestamp: metav1.Now(),
	}))
	shared.AwaitClaim(t, pool+"/early", "ProviderError", "out of addresses")
}

func TestAffinityPutsClaimsTogether(t *testing.T) {
	t.Parallel()
	_, claim := newPool(t, "strategy: Spread")
	first, second := claim("first", "ports: [{port: 80}]", listening), claim("second", "ports: [{port: 80}]", listening)
	Must(t, Same(claim("third", "ports: [{port: 81}], affinity: {matchLabels: {app: second}}", listening).Address, second.Address))
	Must(t, Same(claim("fourth", "ports: [{port: 82}]", listening).Address, first.Address))
}

func TestTenantsShareLoadBalancers(t *testing.T) {
	t.Parallel()
	pool, _ := newPool(t, "")
	tenant, ungranted := shared.NewTenant(t, "network: {sharedLoadBalancers: {pool: "+pool+", allServices: true, maxPorts: 3}}"), newTenant(t)
	ip := runPod(t, tenant, "web").Status.PodIP
	makeNamespaces(t, tenant.Cluster, "other", 1)
	runPod(t, tenant, "other-0/web")

	tenant.Put(t, "%s", ClaimYAML("web", "pool: chosen-by-the-tenant, ports: [{port: 4001}]"))
	address := tenant.AwaitClaim(t, "web", listening).Address
	for name, spec := range map[string]string{"plain": "ports: [{port: 4002}]", "classed": "loadBalancerClass: sublet.dev/shared, ports: [{port: 4003}]"} {
		tenant.Put(t, "%s", serviceYAML(name, "type: LoadBalancer, selector: {app: web}, "+spec))
		Await(t, tenant.Cluster, name, func(service *corev1.Service) error { return Contains(service.Status.String(), address) })
	}
	Eventually(t, func() error {
		return Same(routes(t, pool), []string{"4001/TCP " + ip + ":4001", "4002/TCP " + ip + ":4002", "4003/TCP " + ip + ":4003"})
	})
	tenant.Put(t, "%s", ClaimYAML("more", "ports: [{port: 4004}]"))
	tenant.AwaitClaim(t, "more", "allows 3 ports")
	tenant.Put(t, "%s", serviceYAML("local", "type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: web}, ports: [{port: 4005}]"))
	awaitEvent(t, tenant, "Invalid", "must be Cluster")

	ungranted.Put(t, "%s", serviceYAML("web", "type: LoadBalancer, loadBalancerClass: sublet.dev/shared, selector: {app: web}, ports: [{port: 4006}]"))
	awaitEvent(t, ungranted, "LoadBalancerNotAllowed", "sharedLoadBalancers")
	shared.Put(t, tenantYAML, tenant.Name, "")
	Eventually(t, func() error { return Same(routes(t, pool), nil) })
}

func TestClaimsOutliveTheController(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	up := func() *Process { return Shell{}.Start(t, "Sublet is up", program(), "up", "--dir", dir) }
	server := up()
	host := connectWith(t, filepath.Join(dir, "host.kubeconfig"))
	var group errgroup.Group
	for i := range 200 {
		group.Go(func() error {
			return host.TryApply(t.Context(), ClaimYAML(fmt.Sprint("claim-", i), "ports: [{targetPort: 80}]"))
		})
	}
	Must(t, group.Wait())
	// They all want a balancer from this moment.
	host.PutPool(t, "default", "maxBalancers: 100")
	held := func() map[string]string {
		ports := map[string]string{}
		for _, service := range balancers(t, host, "default") {
			for _, port := range service.Spec.Ports {
				Must(t, Holds(ports[port.Name[:36]] == "", "the claim %s has two ports", port.Name))
				ports[port.Name[:36]] = fmt.Sprint(service.Name, ".example.com:", port.Port)
			}
		}
		return ports
	}
	var before map[string]string
	Eventually(t, func() error {
		before = held()
		return Holds(len(before) >= 20, "%d are placed", len(before))
	})
	server.Stop(syscall.SIGKILL)
	Must(t, Holds(len(before) < 200, "it was killed too late"))
	Eventually(t, func() error {
		return Holds(host.Get(t.Context(), Key("default"), &corev1.Namespace{}) != nil, "the host still answers")
	})

	up()
	host.ProvideAddresses(t, "default")
	given := sets.New[string]()
	for i := range 200 {
		status := host.AwaitClaim(t, fmt.Sprint("claim-", i), listening)
		given.Insert(fmt.Sprint(status.Address, ":", status.Ports[0].Port))
	}
	after := held()
	for claim, at := range before {
		Must(t, Same(after[claim], at))
	}
	Must(t, errors.Join(Same(len(balancers(t, host, "default")), 40), Same(len(given), 200), Same(sets.New(slices.Collect(maps.Values(after))...), given)))
}
