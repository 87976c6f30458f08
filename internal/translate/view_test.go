package translate

import (
	"cmp"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// Objects on hosts have these names. If this test fails, the change needs a migration.
func TestViewNamesArePinned(t *testing.T) {
	view := NewView("a-team-with-a-long-name", "uid")
	for got, want := range map[string]string{
		view.HostNamespace("default"):               "a-team-with-a-lo-c63yrjyo-default",
		view.HostNamespace(strings.Repeat("a", 63)): "a-team-with-a-lo-c63yrjyox-aaaaaaaaaaaaaaaaaaaaaaa-pu7hjic5pwyv",
		view.HostGroup("example.com"):               "example.com.c63yrjyo.sublet.dev",
		view.HostAudience("vault"):                  "sublet:c63yrjyo:vault",
		OwnKey("team"):                              "own.sublet.dev/team",
		OwnKey("example.com/team"):                  "example.com.own.sublet.dev/team",
		HostExternalName("example.com."):            "example.com.sublet.invalid.",
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestViewNamesAreDistinctAndReversible(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	label := func(limit int) string {
		text := make([]byte, 1+random.IntN([]int{4, limit}[random.IntN(2)]))
		for i := range text {
			text[i] = "ax0-"[random.IntN(4)]
		}
		return cmp.Or(strings.Trim(string(text), "-"), "a")
	}
	origins := map[string]string{}
	for range 20_000 {
		tenant, name := label(v1alpha1.MaxNameLength), label(63)
		view := NewView(tenant, types.UID(tenant)).Knowing(name)
		host, origin := view.HostNamespace(name), tenant+"/"+name
		if other, taken := origins[host]; taken && other != origin || len(validation.IsDNS1123Label(host)) > 0 || view.Namespace(host) != name || view.Restore("in "+host+"/x") != "in "+name+"/x" {
			t.Fatalf("%s and %q give %s", origin, other, host)
		}
		origins[host] = origin
		for _, key := range []string{name, tenant + "/" + name, OwnKey(name)} {
			if back, ok := FromOwnKey(OwnKey(key)); !ok || back != key || len(validation.IsQualifiedName(OwnKey(key))) > 0 {
				t.Fatalf("%s comes back as %s", key, back)
			}
		}
	}
}

func gatewayTenant() *Tenant {
	return &Tenant{
		Name: "a", View: NewView("a", "uid"), Spec: v1alpha1.TenantSpec{Network: v1alpha1.Network{ClusterDomain: "cluster.local"}},
		API: Server{ClusterIP: netip.MustParseAddr("10.96.0.5"), Target: netip.MustParseAddrPort("192.0.2.1:20000")}, DNS: Server{ClusterIP: netip.MustParseAddr("10.96.0.6")},
	}
}

func TestShownPodUndoesHostPod(t *testing.T) {
	tenant, pod := gatewayTenant(), &corev1.Pod{}
	err := yaml.UnmarshalStrict([]byte(`
metadata: {name: web, labels: {a: b}}
spec:
  subdomain: web
  dnsPolicy: ClusterFirst
  dnsConfig: {searches: [example.com]}
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: x, namespaces: [work], namespaceSelector: {matchLabels: {team: a}}}]}}
  containers: [{name: main, image: a, env: [{name: NS, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]}]
  volumes: [{name: token, projected: {sources: [{serviceAccountToken: {path: token}}]}}]`), pod)
	if pod.Namespace = tenant.View.HostNamespace("default"); err != nil {
		t.Fatal(err)
	}
	host := tenant.HostPod(pod, nil, Surroundings{})
	changed, want := tenant.ShownPod(host), host.DeepCopy()
	changed.Spec.Containers[0].Image, want.Spec.Containers[0].Image = "b", "b"
	for name, pair := range map[string][2]*corev1.Pod{
		"shown":          {tenant.ShownPod(host), pod},
		"admitted twice": {tenant.HostPod(host, nil, Surroundings{}), host},
		"updated":        {tenant.HostPod(changed, host, Surroundings{}), want},
	} {
		if !equality.Semantic.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %v, want %v", name, pair[0], pair[1])
		}
	}
	if spec := host.Spec; spec.DNSPolicy != corev1.DNSNone || spec.Volumes[0].Projected.Sources[0].ServiceAccountToken.Audience == "" || len(spec.InitContainers) != 1 {
		t.Errorf("the host's pod is %v", host)
	}
}

// Whatever range a policy is let in with, each address in it is one that the tenant may reach anyway.
func TestAdmittedRangesStayWithinTheBoundary(t *testing.T) {
	tenant, random, admitted := gatewayTenant(), rand.New(rand.NewPCG(5, 6)), 0
	address := func() netip.Addr {
		return netip.AddrFrom4([4]byte{[]byte{8, 10, 11, 172, 192}[random.IntN(5)], []byte{0, 15, 16, 168}[random.IntN(4)], byte(random.IntN(3)), byte(random.IntN(3))})
	}
	for range 2000 {
		in, except := netip.PrefixFrom(address(), random.IntN(33)).Masked(), netip.PrefixFrom(address(), 8+random.IntN(9)).Masked()
		peer := networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: in.String(), Except: []string{except.String()}}}
		if tenant.isBeyondBoundary(peer) {
			continue
		}
		admitted++
		for range 50 {
			if to := address(); in.Contains(to) && !except.Contains(to) && (to.IsPrivate() || to == tenant.API.Target.Addr()) {
				t.Fatalf("%v reaches %s", peer.IPBlock, to)
			}
		}
	}
	if admitted < 100 {
		t.Fatalf("only %d were admitted", admitted)
	}
}
