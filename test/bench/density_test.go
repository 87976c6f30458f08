//go:build bench

package bench

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/store"
	. "github.com/sublet-dev/sublet/test/harness"
)

// create times a tenant from its Tenant's create to its first answer.
func (s server) create(b *testing.B, name string) (tenant *Tenant, ms float64) {
	b.Helper()
	return s.createIn(b, v1alpha1.ModeVirtual, name)
}

func (s server) createIn(b *testing.B, mode v1alpha1.Mode, name string) (tenant *Tenant, ms float64) {
	b.Helper()
	ms = timed(func() {
		Must(b, s.Host.Create(b.Context(), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.TenantSpec{Mode: mode}}))
		tenant = s.Host.Tenant(b, name)
		Must(b, firstRequest(b, tenant.Cluster))
	})
	return tenant, ms
}

// BenchmarkDensity creates tenants one after another, restarts the server, and puts them to sleep.
func BenchmarkDensity(b *testing.B) {
	s := serve(b)
	emptyMiB, emptyCPU := idle(b, s.Pid)
	show(b, emptyMiB, "server-MiB")
	var tenants []*Tenant
	perTenant := func(state string) {
		mib, millicores := idle(b, s.Pid)
		show(b, (mib-emptyMiB)/float64(len(tenants)), "%s-%d-MiB/tenant", state, len(tenants))
		show(b, (millicores-emptyCPU)/float64(len(tenants)), "%s-%d-millicores/tenant", state, len(tenants))
	}
	var creates []float64
	for i := 1; i <= *tenantCount; i++ {
		tenant, ms := s.create(b, fmt.Sprint("bench-", i))
		if tenants, creates = append(tenants, tenant), append(creates, ms); i == 10 || i == 100 || i == *tenantCount {
			show(b, percentile(creates[i-9:], 50), "create-%dth-ms", i)
			// The least that a host can do for a new team.
			show(b, median(9, func(j int) {
				name := fmt.Sprintf("plain-%d-%d", i, j)
				Must(b, s.Host.Create(b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
				Await[corev1.ServiceAccount](b, s.Host, name+"/default", nil)
			}), "host-namespace-%dth-ms", i)
			perTenant("empty")
		}
	}
	show(b, percentile(creates, 50), "create-p50-ms")
	s.profile(b, "empty-heap", "heap")

	s.Stop(syscall.SIGTERM)
	start := time.Now()
	s.Restart()
	Must(b, firstRequest(b, tenants[0].Cluster))
	show(b, time.Since(start).Seconds(), "restart-first-answer-s")
	perSecond(b, len(tenants), func(i int) error { return firstRequest(b, tenants[i].Cluster) })
	show(b, time.Since(start).Seconds(), "restart-all-answered-s")

	patch, err := v1alpha1.SleepPatch(new(""))
	Must(b, err)
	for _, tenant := range tenants {
		Must(b, s.Host.Patch(b.Context(), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: tenant.Name}}, client.RawPatch(types.MergePatchType, patch)))
	}
	for _, tenant := range tenants {
		s.Host.AwaitReason(b, tenant.Name, v1alpha1.ReasonAsleep)
	}
	// Go collects an idle heap every two minutes, and then gives memory back bit by bit.
	time.Sleep(3 * time.Minute)
	perTenant("asleep")
	s.profile(b, "asleep-heap", "heap")
	show(b, median(min(50, len(tenants)), func(i int) { Must(b, firstRequest(b, tenants[i].Cluster)) }), "wake-p50-ms")
}

func (s server) putInUse(b *testing.B, count int) (tenants []*Tenant) {
	b.Helper()
	for i := range count {
		tenant, _ := s.create(b, fmt.Sprint("bench-", i))
		tenant.Put(b, "%s\n---%s", crd(0), `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {nodeSelector: {bench: nowhere}, containers: [{name: main, image: nginx}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`)
		tenant.Put(b, "%s", widget(0, 0))
		tenants = append(tenants, tenant)
	}
	return tenants
}

// BenchmarkInUse gives each of a fifth as many tenants a Deployment, a Service and a CRD with an object.
func BenchmarkInUse(b *testing.B) {
	s := serve(b)
	emptyMiB, emptyCPU := idle(b, s.Pid)
	tenants := s.putInUse(b, *tenantCount/5)
	// A list carries the revision of the whole store.
	revisions := func() (stored int, host map[string]string) {
		list, err := tenants[0].Typed.CoreV1().Secrets("").List(b.Context(), metav1.ListOptions{})
		Must(b, err)
		stored, err = strconv.Atoi(list.ResourceVersion)
		Must(b, err)
		host = map[string]string{}
		for _, list := range []client.ObjectList{&v1alpha1.TenantList{}, &corev1.PodList{}, &corev1.ServiceList{}, &corev1.SecretList{}, &corev1.ConfigMapList{}, &corev1.ResourceQuotaList{}} {
			Must(b, errors.Join(s.Host.List(b.Context(), list), meta.EachListItem(list, func(item runtime.Object) error {
				host[string(item.(client.Object).GetUID())] = item.(client.Object).GetResourceVersion()
				return nil
			})))
		}
		return stored, host
	}
	revisions() // This call is itself a use, which the Tenant's status records.
	time.Sleep(idleWindow / 3)
	storeBefore, hostBefore := revisions()
	mib, millicores := idle(b, s.Pid)
	storeAfter, hostAfter := revisions()
	maps.DeleteFunc(hostAfter, func(uid, version string) bool { return hostBefore[uid] == version })
	show(b, (mib-emptyMiB)/float64(len(tenants)), "in-use-MiB/tenant")
	show(b, (millicores-emptyCPU)/float64(len(tenants)), "in-use-millicores/tenant")
	show(b, float64(storeAfter-storeBefore), "settled-store-writes")
	show(b, float64(len(hostAfter)), "settled-host-writes")
	s.profile(b, "in-use-heap", "heap")
	s.profile(b, "in-use-idle", "profile?seconds=30")
}

// BenchmarkChurn creates and deletes half as many tenants, each with a CRD, in rounds of 100.
func BenchmarkChurn(b *testing.B) {
	s := serve(b)
	round := func(count int) {
		var names []string
		for i := range count {
			tenant, _ := s.create(b, fmt.Sprintf("bench-%s-%d", rand.String(4), i))
			tenant.Put(b, "%s", crd(i))
			tenant.Put(b, "%s", widget(i, 0))
			names = append(names, tenant.Name)
		}
		s.DeleteTenants(b, names...)
	}
	state := func(when string) {
		time.Sleep(idleWindow / 3)
		s.profile(b, "churn-"+when, "heap?gc=1")
		s.profile(b, "churn-goroutines-"+when, "goroutine")
		s.get(b, "/debug/pprof/heap?gc=1") // A leak shows in what is live.
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(s.get(b, "/metrics")))
		Must(b, err)
		var series int
		for _, family := range families {
			series += len(family.GetMetric())
		}
		show(b, families["go_memstats_heap_alloc_bytes"].GetMetric()[0].GetGauge().GetValue()/(1<<20), "%s-live-MiB", when)
		show(b, families["go_goroutines"].GetMetric()[0].GetGauge().GetValue(), "%s-goroutines", when)
		show(b, float64(series), "%s-series", when)
	}
	round(5) // What is built on first use is not a leak.
	state("before")
	for left := *tenantCount / 2; left > 0; left -= 100 {
		round(min(left, 100))
	}
	time.Sleep(store.History) // Until then the store remembers each deleted key.
	state("after")
}
