//go:build bench

package bench

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	. "github.com/sublet-dev/sublet/test/harness"
)

// BenchmarkUpgrade replaces the server's pod through its chart, and times the longest silence of a tenant's API and DNS.
// The baseline is the silence with no upgrade.
func BenchmarkUpgrade(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	klog.SetLogger(logr.Discard())
	s := server{Server: Install(b)}
	var first *Tenant
	made := 0
	for _, count := range []int{10, *tenantCount / 5} {
		for ; made < count; made++ {
			s.Host.Put(b, "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, metadata: {name: bench-%d}}", made)
			first = cmp.Or(first, s.Host.Tenant(b, fmt.Sprint("bench-", made)))
		}
		resolver := Await[corev1.Service](b, first.Cluster, "kube-system/kube-dns", nil).Spec.ClusterIP + ":53"
		calls := map[string]func(context.Context) error{
			"api": func(ctx context.Context) error {
				return first.Typed.CoreV1().RESTClient().Get().AbsPath("/api/v1/namespaces").MaxRetries(0).Do(ctx).Error()
			},
			"dns": func(ctx context.Context) error {
				_, err := dns.ExchangeContext(ctx, new(dns.Msg).SetQuestion("kubernetes.default.svc.cluster.local.", dns.TypeA), resolver)
				return err
			},
		}
		time.Sleep(idleWindow / 3)
		for name, seconds := range silences(b, calls, func() {}) {
			show(b, seconds, "quiet-%d-%s-away-s", count, name)
		}
		for name, seconds := range silences(b, calls, func() { s.Shell.Run(b, s.Program, "install", "--set", fmt.Sprint("podAnnotations.release=r", count)) }) {
			show(b, seconds, "upgrade-%d-%s-away-s", count, name)
		}
	}
}

// silences makes each call again and again, during an event and for a while after it.
func silences(b *testing.B, calls map[string]func(context.Context) error, event func()) map[string]float64 {
	ctx, stop := context.WithCancel(b.Context())
	var mu sync.Mutex
	var callers sync.WaitGroup
	longest := map[string]float64{}
	for name, call := range calls {
		callers.Go(func() {
			for last := time.Now(); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
				try, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
				err := call(try)
				cancel()
				mu.Lock()
				if longest[name] = max(longest[name], time.Since(last).Seconds()); err == nil {
					last = time.Now()
				}
				mu.Unlock()
			}
		})
	}
	event()
	time.Sleep(idleWindow / 2)
	stop()
	callers.Wait()
	return longest
}
