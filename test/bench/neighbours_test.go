//go:build bench

package bench

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	. "github.com/sublet-dev/sublet/test/harness"
)

// BenchmarkNeighbours measures one tenant while another does its worst.
func BenchmarkNeighbours(b *testing.B) {
	s := serve(b)
	quiet, _ := s.create(b, "quiet")
	noisy := s.Host.NewTenant(b, "quota: {pods: 5000}")
	for _, tenant := range []*Tenant{quiet, noisy} {
		perSecond(b, 2000, func(i int) error { return tenant.Create(b.Context(), configMap(i)) })
	}
	p99 := func() float64 {
		samples := make([]float64, 1500)
		for i := range samples {
			time.Sleep(10 * time.Millisecond)
			samples[i] = timed(func() { Must(b, quiet.Get(b.Context(), Key(fmt.Sprint("bench-", i)), &corev1.ConfigMap{})) })
		}
		return percentile(samples, 99)
	}
	time.Sleep(idleWindow / 3)
	calm := p99()
	show(b, calm, "quiet-p99-ms")
	call := func(verb string) *rest.Request {
		return noisy.Typed.CoreV1().RESTClient().Verb(verb).UseProtobufAsDefault().Namespace("default").Resource("configmaps").MaxRetries(0)
	}
	for _, flood := range []struct {
		name    string
		clients int
		request func(i int) *rest.Request
	}{
		{"gets", 64, func(int) *rest.Request { return call(http.MethodGet).Name("bench-0") }},
		{"updates", 64, func(i int) *rest.Request {
			changed := configMap(i % 2000)
			changed.Data["round"] = fmt.Sprint(i)
			return call(http.MethodPut).Name(changed.Name).Body(changed)
		}},
		{"whole-lists", 64, func(int) *rest.Request { return call(http.MethodGet) }},
		{"gets-past-the-limit", 800, func(int) *rest.Request { return call(http.MethodGet).Name("bench-0") }},
	} {
		ctx, stop := context.WithCancel(b.Context())
		var group sync.WaitGroup
		var calls atomic.Int64
		for range flood.clients {
			group.Go(func() {
				for ctx.Err() == nil {
					flood.request(int(calls.Add(1))).Do(ctx) // It does not care for the answer.
				}
			})
		}
		time.Sleep(idleWindow / 6)
		show(b, p99()/calm, "p99-beside-%s/quiet", flood.name)
		stop()
		group.Wait()
	}

	await, awaitBurst := arrivals(b, s.Host, quiet.HostNamespace), arrivals(b, s.Host, noisy.HostNamespace)
	single := func() float64 {
		time.Sleep(200 * time.Millisecond)
		return timed(func() {
			Must(b, quiet.Create(b.Context(), parkedPod("default")))
			await(1)
		})
	}
	time.Sleep(idleWindow / 2)
	show(b, single(), "pod-alone-ms")
	var over atomic.Bool
	go func() {
		defer over.Store(true)
		perSecond(b, 2000, func(int) error { return noisy.Create(b.Context(), parkedPod("default")) })
		awaitBurst(2000)
	}()
	var slowest float64
	for !over.Load() {
		slowest = max(slowest, single())
	}
	show(b, slowest, "slowest-pod-beside-burst-ms")
}
