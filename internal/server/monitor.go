package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/felixge/httpsnoop"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// monitor has the probes and the metrics. No series names a tenant, so their number is bounded.
type monitor struct {
	registry *prometheus.Registry
	ready    atomic.Bool
	// backupError is the result of the last scheduled backup that this process tried.
	backupError atomic.Pointer[error]
}

func newMonitor() *monitor {
	m := &monitor{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// serveMonitor ends when the listener is closed. A replica gets a new monitor each time that it joins.
func serveMonitor(listener net.Listener, current func() *monitor) {
	mux := http.NewServeMux()
	mux.HandleFunc("/metrics", func(w http.ResponseWriter, r *http.Request) {
		promhttp.HandlerFor(current().registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
	mux.HandleFunc("/livez", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !current().ready.Load() {
			http.Error(w, "the tenants are starting", http.StatusServiceUnavailable)
		}
	})
	_ = (&http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}).Serve(listener)
}

// count wraps what answers tenants' requests.
func (m *monitor) count(next http.Handler) http.Handler {
	seconds := promauto.With(m.registry).NewHistogramVec(prometheus.HistogramOpts{
		Name: "sublet_request_seconds", Help: "Time until the answer to a tenant's request begins, by the class of its code, with 429 apart.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
	}, []string{"code"})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		start, answered := time.Now(), false
		observe := func(code int) {
			if class := fmt.Sprint(min(code/100, 5), "xx"); !answered {
				if answered = true; code == http.StatusTooManyRequests {
					class = "429"
				}
				seconds.WithLabelValues(class).Observe(time.Since(start).Seconds())
			}
		}
		next.ServeHTTP(httpsnoop.Wrap(w, httpsnoop.Hooks{
			WriteHeader: func(write httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
				return func(code int) {
					observe(code)
					write(code)
				}
			},
		}), r)
	})
}

func (s *server) describe(ctx context.Context, cached client.Reader) {
	gauge := func(name, help string, read func() float64) {
		promauto.With(s.monitor.registry).NewGaugeFunc(prometheus.GaugeOpts{Name: "sublet_" + name, Help: help}, read)
	}
	is := func(condition bool) float64 { return map[bool]float64{true: 1}[condition] }
	gauge("store_bytes", "Size of the store's database.", func() float64 { return float64(s.data.Usage().Size) })
	gauge("store_used_bytes", "The part of it that has data or history.", func() float64 { return float64(s.data.Usage().InUse) })
	gauge("store_capacity_bytes", "The most that can be used.", func() float64 { return float64(s.data.Usage().Capacity) })
	gauge("disk_free_bytes", "What the store's disk has left.", func() float64 { return float64(s.data.Usage().Free) })
	gauge("store_full", "1 while writes are refused for lack of room.", func() float64 { return is(s.data.Usage().Full() != nil) })
	gauge("network_policies_ignored", "1 if the host has been seen to ignore NetworkPolicies.", func() float64 { return is(s.tenants.Enforcement().Status == metav1.ConditionFalse) })
	if s.Backups.Dir != "" {
		gauge("backup_overdue_seconds", "How long ago a scheduled backup should have been taken.", func() float64 {
			return max(0, s.Clock.Since(s.Backups.newest()).Seconds()-s.Backups.Every.Seconds())
		})
		gauge("backup_missing_tenants", "Tenants that the newest scheduled backup lacks.", func() float64 { return float64(len(s.Backups.getMissingTenants())) })
	}
	s.monitor.registry.MustRegister(prometheus.CollectorFunc(func(metrics chan<- prometheus.Metric) {
		if !s.tenants.Leads() {
			return // They would be counted once for each replica.
		}
		tenants, counts := &v1alpha1.TenantList{}, map[[2]string]float64{{string(v1alpha1.ModeVirtual), v1alpha1.ReasonRunning}: 0}
		_ = cached.List(ctx, tenants, client.UnsafeDisableDeepCopy) // It fails only while the server starts or stops.
		for _, each := range tenants.Items {
			ready := ptr.Deref(meta.FindStatusCondition(each.Status.Conditions, v1alpha1.ConditionReady), metav1.Condition{Reason: "Pending"})
			counts[[2]string{string(each.Spec.Mode), ready.Reason}]++
		}
		description := prometheus.NewDesc("sublet_tenants", "Tenants, by mode and by the reason of their Ready condition.", []string{"mode", "state"}, nil)
		for key, count := range counts {
			metrics <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, count, key[:]...)
		}
	}))
}
