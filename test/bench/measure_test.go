//go:build bench

// Package bench measures the sublet program on a test bed, through TLS and kubeconfigs.
// Each benchmark needs a fresh host, and leaves its tenants there.
package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/procfs"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	. "github.com/sublet-dev/sublet/test/harness"
)

//nolint:gochecknoglobals // Flags of the test binary.
var (
	tenantCount = flag.Int("tenants", 1000, "how many tenants the benchmarks of density create")
	profileDir  = flag.String("profiles", "", "directory for the server's CPU profiles and heap dumps")
)

// idleWindow is how long idle CPU is measured for.
const idleWindow = 30 * time.Second

// server is a server with its debug port open.
type server struct {
	*Server
	debug string
}

func serve(b *testing.B) server {
	b.Helper()
	port, err := FreePort("127.0.0.1")
	Must(b, err)
	b.ReportMetric(0, "ns/op")
	klog.SetLogger(logr.Discard()) // Clients complain of each call that is cut short.
	return server{Serve(b, "--debug-port", fmt.Sprint(port)), fmt.Sprint("http://127.0.0.1:", port)}
}

func (s server) get(b *testing.B, path string) string {
	b.Helper()
	request, err := http.NewRequestWithContext(b.Context(), http.MethodGet, s.debug+path, nil)
	Must(b, err)
	response, err := http.DefaultClient.Do(request)
	Must(b, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	Must(b, err)
	return string(body)
}

// profile saves what the debug port serves at path, if profiles were asked for.
func (s server) profile(b *testing.B, name, path string) {
	b.Helper()
	if *profileDir != "" {
		Must(b, os.WriteFile(filepath.Join(*profileDir, name+".pprof"), []byte(s.get(b, "/debug/pprof/"+path)), 0o600))
	}
}

// show prints a figure as soon as it is known.
func show(b *testing.B, value float64, format string, args ...any) {
	b.Helper()
	unit := fmt.Sprintf(format, args...)
	b.Logf("%10.3f %s", value, unit)
	b.ReportMetric(value, unit)
}

// usage is the processes' resident memory in MiB and their CPU time in seconds.
func usage(b *testing.B, pids ...int) (mib, cpu float64) {
	b.Helper()
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		Must(b, err)
		stat, err := process.Stat()
		Must(b, err)
		mib, cpu = mib+float64(stat.ResidentMemory())/(1<<20), cpu+stat.CPUTime()
	}
	return mib, cpu
}

// idle leaves the processes alone for a while, and returns their memory in MiB and their CPU in millicores.
func idle(b *testing.B, pids ...int) (mib, millicores float64) {
	b.Helper()
	time.Sleep(idleWindow / 6)
	_, before := usage(b, pids...)
	time.Sleep(idleWindow)
	mib, after := usage(b, pids...)
	return mib, (after - before) / idleWindow.Seconds() * 1000
}

// timed is in milliseconds.
func timed(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds() * 1000
}

func percentile(samples []float64, p int) float64 {
	return slices.Sorted(slices.Values(samples))[(len(samples)-1)*p/100]
}

// median times a call several times over.
func median(times int, do func(i int)) float64 {
	samples := make([]float64, times)
	for i := range samples {
		samples[i] = timed(func() { do(i) })
	}
	return percentile(samples, 50)
}

const clients = 16

// perSecond has 16 clients make count calls between them.
func perSecond(b *testing.B, count int, call func(i int) error) float64 {
	b.Helper()
	var next atomic.Int64
	var group errgroup.Group
	return float64(count) * 1000 / timed(func() {
		for range clients {
			group.Go(func() error {
				for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
					if err := call(i); err != nil {
						return err
					}
				}
				return nil
			})
		}
		Must(b, group.Wait())
	})
}

func firstRequest(b *testing.B, c *Cluster) error {
	_, err := c.Typed.CoreV1().Namespaces().List(b.Context(), metav1.ListOptions{})
	return err
}

// parkedPod reaches the host's scheduler but no node, so that the nodes' size sets no limit.
func parkedPod(namespace string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "bench-"},
		Spec:       corev1.PodSpec{NodeSelector: map[string]string{"bench": "nowhere"}, Containers: []corev1.Container{{Name: "main", Image: "nginx"}}},
	}
}

func configMap(i int) *corev1.ConfigMap {
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("bench-", i), Labels: map[string]string{"group": fmt.Sprint(i % 100)}},
		Data:       map[string]string{"text": strings.Repeat("x", 500)},
	}
}

func crd(i int) string {
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.g%d.example.com}
spec:
  group: g%[1]d.example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer}}}}}]`, i)
}

func widget(group, i int) string {
	return fmt.Sprintf("{apiVersion: g%d.example.com/v1, kind: Widget, metadata: {name: w%d}}", group, i)
}

// arrivals hears of the pods that are created in a host namespace.
func arrivals(b *testing.B, host *Cluster, namespace string) (await func(count int)) {
	b.Helper()
	watcher, err := host.Typed.CoreV1().Pods(namespace).Watch(b.Context(), metav1.ListOptions{})
	Must(b, err)
	arrived := make(chan struct{}, 100_000)
	go func() {
		defer close(arrived)
		for event := range watcher.ResultChan() {
			if event.Type == apiwatch.Added {
				arrived <- struct{}{}
			}
		}
	}()
	return func(count int) {
		for range count {
			_, open := <-arrived
			Must(b, Holds(open, "the host ended the watch"))
		}
	}
}
