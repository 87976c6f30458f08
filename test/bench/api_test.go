//go:build bench

package bench

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/sublet-dev/sublet/test/harness"
)

// throughput is in calls a second, by kind of call.
func throughput(b *testing.B, c *Cluster) map[string]float64 {
	b.Helper()
	const objects = 2000
	configMaps := c.Typed.CoreV1().ConfigMaps("default")
	creates := perSecond(b, objects, func(i int) error {
		_, err := configMaps.Create(b.Context(), configMap(i), metav1.CreateOptions{})
		return err
	})
	gets := perSecond(b, 5*objects, func(i int) error {
		_, err := configMaps.Get(b.Context(), fmt.Sprint("bench-", i%objects), metav1.GetOptions{})
		return err
	})
	lists := perSecond(b, objects, func(i int) error {
		list, err := configMaps.List(b.Context(), metav1.ListOptions{LabelSelector: fmt.Sprint("group=", i%100)})
		return errors.Join(err, Holds(len(list.Items) == objects/100, "got %d", len(list.Items)))
	})
	return map[string]float64{"creates": creates, "gets": gets, "lists": lists}
}

// podSpeed creates pods in c, and waits for them in a namespace on the host.
func podSpeed(b *testing.B, c, host *Cluster, hostNamespace string) (replicaMS, namedMS, burst float64) {
	b.Helper()
	await := arrivals(b, host, hostNamespace)
	create := func(name string) error {
		pod := parkedPod("default")
		if pod.Name = name; name != "" {
			pod.GenerateName = ""
		}
		_, err := c.Typed.CoreV1().Pods("default").Create(b.Context(), pod, metav1.CreateOptions{})
		return err
	}
	oneByOne := func(name func(int) string) float64 {
		var samples []float64
		for i := range 50 {
			time.Sleep(100 * time.Millisecond) // The last one's events and status are over.
			samples = append(samples, timed(func() {
				Must(b, create(name(i)))
				await(1)
			}))
		}
		return percentile(samples, 50)
	}
	replicaMS, namedMS = oneByOne(func(int) string { return "" }), oneByOne(func(i int) string { return fmt.Sprint("named-", i) })
	burst = 500 * 1000 / timed(func() {
		perSecond(b, 500, func(int) error { return create("") })
		await(500)
	})
	time.Sleep(idleWindow / 2) // The host's scheduler works them off.
	return replicaMS, namedMS, burst
}

// BenchmarkAPI makes the same calls to the bare host, a stock control plane, and a tenant.
func BenchmarkAPI(b *testing.B) {
	s := serve(b)
	tenant, _ := s.create(b, "bench")
	var stock *Cluster
	var processes []*Process
	show(b, timed(func() { stock, processes = stockControlPlane(b) }), "stock-create-ms")
	mib, millicores := idle(b, processes[0].Pid, processes[1].Pid, processes[2].Pid)
	show(b, mib, "stock-MiB")
	show(b, millicores, "stock-millicores")

	stockRates := throughput(b, stock)
	for _, process := range slices.Backward(processes) {
		process.Stop(syscall.SIGKILL)
	}
	hostRates := throughput(b, s.Host)
	var profiling sync.WaitGroup
	profiling.Go(func() { s.profile(b, "throughput", "profile?seconds=6") })
	rates := throughput(b, tenant.Cluster)
	profiling.Wait()
	for _, call := range []string{"creates", "gets", "lists"} {
		show(b, hostRates[call], "host-%s/s", call)
		show(b, stockRates[call]/hostRates[call], "stock-%s/host", call)
		show(b, rates[call]/hostRates[call], "tenant-%s/host", call)
	}

	hostReplica, hostNamed, hostBurst := podSpeed(b, s.Host, s.Host, "default")
	profiling.Go(func() { s.profile(b, "pods", "profile?seconds=20") })
	replica, named, burst := podSpeed(b, tenant.Cluster, s.Host, tenant.HostNamespace)
	profiling.Wait()
	show(b, hostReplica, "host-pod-ms")
	show(b, replica/hostReplica, "tenant-replica-pod/host")
	show(b, named/hostNamed, "tenant-named-pod/host")
	show(b, hostBurst, "host-burst-pods/s")
	show(b, burst/hostBurst, "tenant-burst/host")

	// A quota that counts no pods leaves the host's out of it.
	unbacked := s.Host.NewTenant(b, "quota: {secrets: 10}")
	replica, _, burst = podSpeed(b, unbacked.Cluster, s.Host, unbacked.HostNamespace)
	show(b, replica/hostReplica, "no-pod-quota-replica-pod/host")
	show(b, burst/hostBurst, "no-pod-quota-burst/host")
}
