package translate

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

var update = flag.Bool("update", false, "rewrite the golden files") //nolint:gochecknoglobals // A flag of the test binary.

func teamA() *Tenant {
	return &Tenant{
		Name: "team-a", HostNamespace: "sublet-team-a", HelperImage: "busybox",
		Spec: v1alpha1.TenantSpec{Network: v1alpha1.Network{ClusterDomain: "cluster.local"}},
		API:  Server{ClusterIP: netip.MustParseAddr("10.96.0.44"), Target: netip.MustParseAddrPort("192.0.2.1:20001")},
		DNS:  Server{ClusterIP: netip.MustParseAddr("10.96.0.53"), Target: netip.MustParseAddrPort("192.0.2.1:20002")},
	}
}

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func surroundings() Surroundings {
	return Surroundings{Keys: func(Reference) []string { return nil }}
}

func translatePod(t *testing.T, pod *corev1.Pod, around Surroundings) *corev1.Pod {
	t.Helper()
	before := pod.DeepCopy()
	host, err := teamA().Pod(pod, around)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(before, pod); diff != "" {
		t.Fatalf("the tenant's pod was changed:\n%s", diff)
	}
	return host
}

func TestPodIsPinned(t *testing.T) {
	source, err := os.ReadFile("testdata/pod.yaml")
	if err != nil {
		t.Fatal(err)
	}
	around := surroundings()
	around.NamespaceLabels = map[string]string{"team": "payments"}
	around.Services = []*corev1.Service{parse[corev1.Service](t, "{metadata: {namespace: default, name: kubernetes}, spec: {clusterIP: 10.96.0.44, ports: [{port: 443}]}}")}
	got, err := yaml.Marshal(translatePod(t, parse[corev1.Pod](t, string(source)), around))
	if err == nil && *update {
		err = os.WriteFile("testdata/pod.golden.yaml", got, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	want, _ := os.ReadFile("testdata/pod.golden.yaml")
	if diff := cmp.Diff(string(want), string(got)); diff != "" {
		t.Errorf("run with -update if this is meant:\n%s", diff)
	}
}

func TestRefusalsNameTheField(t *testing.T) {
	for spec, want := range map[string]string{
		"volumes: [{name: a, emptyDir: {}}, {name: b, nfs: {server: x, path: /}}]": "spec.volumes[1]",
		"volumes: [{name: a, csi: {driver: secrets-store}}]":                       "spec.volumes[0]",
		"schedulingGroup: {}": "spec.schedulingGroup",
	} {
		_, err := teamA().Pod(parse[corev1.Pod](t, "spec: {"+spec+"}"), surroundings())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", spec, err, want)
		}
	}
}

// Whatever an anti-affinity term matches in the tenant, its translation matches on the host, and nothing else.
func TestAffinityKeepsItsMeaning(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	someLabels := func() map[string]string { return map[string]string{pick("a", "b", NamespaceKey): pick("n0", "n1")} }
	someSelector := func() *metav1.LabelSelector {
		return []*metav1.LabelSelector{nil, {}, {MatchLabels: someLabels()}, {MatchExpressions: []metav1.LabelSelectorRequirement{
			{Key: pick("a", "b"), Operator: metav1.LabelSelectorOperator(pick("In", "NotIn")), Values: []string{pick("n0", "n1")}},
		}}}[random.IntN(4)]
	}
	matches := func(selector *metav1.LabelSelector, set map[string]string) bool {
		parsed, err := metav1.LabelSelectorAsSelector(selector)
		if err != nil {
			t.Fatal(err)
		}
		return parsed.Matches(labels.Set(set))
	}
	for range 2000 {
		term := corev1.PodAffinityTerm{LabelSelector: someSelector(), NamespaceSelector: someSelector(), Namespaces: []string{"n0", "n2"}[:random.IntN(3)]}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "n1", Name: "p"}, Spec: corev1.PodSpec{Affinity: &corev1.Affinity{
			PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{term}},
		}}}
		hostTerms := translatePod(t, pod, surroundings()).Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution

		other, around := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: fmt.Sprint("n", random.IntN(4)), Name: "q", Labels: someLabels()}}, surroundings()
		around.NamespaceLabels = someLabels()
		inScope := slices.Contains(term.Namespaces, other.Namespace) || matches(term.NamespaceSelector, around.NamespaceLabels) ||
			len(term.Namespaces) == 0 && term.NamespaceSelector == nil && other.Namespace == pod.Namespace
		hostLabels := translatePod(t, other, around).Labels
		got := slices.ContainsFunc(hostTerms, func(term corev1.PodAffinityTerm) bool {
			if len(term.Namespaces) > 0 || term.NamespaceSelector != nil {
				t.Fatalf("%v looks outside the tenant's host namespace", term)
			}
			return matches(term.LabelSelector, hostLabels)
		})
		if want := inScope && matches(term.LabelSelector, other.Labels); got != want {
			t.Fatalf("%v on %v in a namespace with %v: got %t", term, other.ObjectMeta, around.NamespaceLabels, got)
		}
	}
}

func TestHostWebhooksCauseNoWrites(t *testing.T) {
	pod := parse[corev1.Pod](t, "{metadata: {name: p}, spec: {containers: [{name: main, image: a}]}}")
	host := translatePod(t, pod, surroundings())
	host.Annotations["mesh.example.com/injected"] = "true"
	host.Spec.Containers = []corev1.Container{{Name: "sidecar", Image: "proxy"}, {Name: "main", Image: "mirror/a"}}
	host.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main"}, {Name: "sidecar"}}
	if updated := UpdatedPod(host, translatePod(t, pod, surroundings())); updated != nil {
		t.Errorf("it would undo the webhook:\n%s", cmp.Diff(host, updated))
	}
	if got := teamA().PodStatus(pod, host, true, strings.TrimSpace).ContainerStatuses; len(got) != 1 || got[0].Name != "main" {
		t.Errorf("the tenant sees %v", got)
	}
	pod.Spec.Containers[0].Image = "b"
	updated := UpdatedPod(host, translatePod(t, pod, surroundings()))
	if got := updated.Spec.Containers; got[0].Image != "proxy" || got[1].Image != "b" || updated.Annotations["mesh.example.com/injected"] == "" {
		t.Errorf("got %v", updated)
	}
}
