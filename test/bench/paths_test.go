//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"

	. "github.com/sublet-dev/sublet/test/harness"
)

// BenchmarkPaths times what users do with kubectl, on the bare host and in a tenant, while small and when large.
func BenchmarkPaths(b *testing.B) {
	s := serve(b)
	show(b, median(9, func(int) { s.Shell.Run(b, s.Program, "version") }), "sublet-version-ms")
	show(b, median(9, func(i int) { s.Shell.Run(b, s.Program, "create", fmt.Sprint("bench-", i), "--no-connect") }), "sublet-create-ms")
	show(b, median(9, func(int) { s.Shell.Run(b, s.Program, "list") }), "sublet-list-ms")
	show(b, median(3, func(i int) { s.Shell.Run(b, s.Program, "delete", fmt.Sprint("bench-", i+1), "--yes") }), "sublet-delete-empty-ms")
	tenant := s.Host.Tenant(b, "bench-0")
	own := Shell{Kubeconfig: filepath.Join(b.TempDir(), "kubeconfig")}
	Must(b, os.WriteFile(own.Kubeconfig, tenant.Kubeconfig, 0o600))
	s.paths(b, "host", s.Host, s.Shell)
	s.paths(b, "tenant", tenant.Cluster, own)
	show(b, timed(func() { s.Shell.Run(b, s.Program, "delete", tenant.Name, "--yes") }), "sublet-delete-full-ms")
}

func (s server) paths(b *testing.B, who string, c *Cluster, shell Shell) {
	b.Helper()
	// Each run starts with an empty cache.
	kubectl := func(name string, times int, stdin, command string) {
		shell.Stdin = stdin
		show(b, median(times, func(int) {
			shell.Run(b, "kubectl", append([]string{"--cache-dir", b.TempDir()}, strings.Fields(command)...)...)
		}), "%s-%s-ms", who, name)
	}
	many := func(count int, document func(int) string) string {
		var documents []string
		for i := range count {
			documents = append(documents, document(i))
		}
		return "---\n" + strings.Join(documents, "\n---\n")
	}
	const deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 0, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: main, image: nginx}]}}}}`
	describe := func(size string) {
		kubectl("discovery"+size, 5, "", "api-resources")
		kubectl("explain"+size, 5, "", "explain deployment.spec")
		kubectl("apply"+size, 5, "---\n"+deployment, "apply -f -")
		kubectl("openapi-v2"+size, 3, "", "get --raw /openapi/v2")
	}
	describe("")
	kubectl("apply-200-crds", 1, many(200, crd), "apply --server-side -f -")
	c.Put(b, "%s", widget(199, 0))
	describe("-with-200-crds")
	shell.Run(b, "kubectl", "create", "namespace", "full")
	kubectl("apply-1000-custom", 1, many(1000, func(i int) string { return widget(0, i) }), "apply --server-side -n full -f -")
	kubectl("get-1000-custom", 5, "", "get widgets.g0.example.com -n full")
	kubectl("delete-full-namespace", 1, "", "delete namespace full")

	c.Put(b, `{apiVersion: v1, kind: Pod, metadata: {name: talker}, spec: {terminationGracePeriodSeconds: 1, containers: [{name: main, image: %s, command: [sh, -c, "seq -f %%01000g 5000 || yes $(printf %%01000d 0) | head -5000; touch /tmp/said; sleep 3600"]}]}}`,
		"registry.k8s.io/e2e-test-images/agnhost:2.55")
	c.ReadyPod(b, "talker")
	shell.Run(b, "kubectl", "exec", "talker", "--", "sh", "-c", "until [ -e /tmp/said ]; do sleep 0.1; done")
	kubectl("logs-5MB", 3, "", "logs talker")
	kubectl("exec", 5, "", "exec talker -- true")
	kubectl("exec-100MB", 3, "", "exec talker -- head -c 100000000 /dev/zero")

	resolver := Await[corev1.Service](b, c, "kube-system/kube-dns", nil).Spec.ClusterIP + ":53"
	show(b, perSecond(b, 4000, func(int) error {
		reply, err := dns.ExchangeContext(b.Context(), new(dns.Msg).SetQuestion("kubernetes.default.svc.cluster.local.", dns.TypeA), resolver)
		if err == nil && len(reply.Answer) != 1 {
			err = fmt.Errorf("got %v", reply)
		}
		return err
	}), "%s-dns-queries/s", who)

	for _, count := range []int{10, 1000} {
		show(b, fanOut(b, c, count), "%s-event-to-%d-watchers-ms", who, count)
	}
}

// fanOut is the time from a create until the last watcher has heard of it.
func fanOut(b *testing.B, c *Cluster, count int) float64 {
	b.Helper()
	var heard sync.WaitGroup
	for range count {
		watcher, err := c.Typed.CoreV1().ConfigMaps("default").Watch(b.Context(), metav1.ListOptions{LabelSelector: fmt.Sprint("watchers=", count)})
		Must(b, err)
		defer watcher.Stop()
		go func() {
			for event := range watcher.ResultChan() {
				if event.Type == apiwatch.Added {
					heard.Done()
				}
			}
		}()
	}
	return median(21, func(i int) {
		heard.Add(count)
		created := configMap(count*100 + i)
		created.Labels["watchers"] = fmt.Sprint(count)
		Must(b, c.Create(b.Context(), created))
		heard.Wait()
	})
}
