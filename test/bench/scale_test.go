//go:build bench

package bench

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/sublet-dev/sublet/test/harness"
)

// BenchmarkScale runs Deployments of 1,000 and 10,000 pods in all on the simulated nodes of "sublet up".
func BenchmarkScale(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	dir := b.TempDir()
	up := Shell{}.Start(b, "Sublet is up", os.Getenv("SUBLET_BIN"), "up", "--dir", dir)
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dir, "host.kubeconfig"))
	Must(b, err)
	host, err := Connect(config)
	Must(b, err)
	const replicas = 100
	run := func(c *Cluster, pods int) (seconds float64) {
		return timed(func() {
			for i := range pods / replicas {
				c.Put(b, `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web-%d}, spec: {replicas: %d, selector: {matchLabels: {app: a%[1]d}},
template: {metadata: {labels: {app: a%[1]d}}, spec: {containers: [{name: main, image: nginx}]}}}}`, i, replicas)
			}
			Must(b, wait.PollUntilContextCancel(b.Context(), 250*time.Millisecond, true, func(ctx context.Context) (bool, error) {
				deployments := &appsv1.DeploymentList{}
				err := c.List(ctx, deployments)
				return !slices.ContainsFunc(deployments.Items, func(d appsv1.Deployment) bool { return d.Status.AvailableReplicas < replicas }), err
			}))
		}) / 1000
	}
	show(b, run(host, 1000), "host-1000-pods-ready-s")
	for _, pods := range []int{1000, 10_000} {
		tenant := host.NewTenant(b, "quota: {pods: 20000}")
		mibBefore, cpuBefore := usage(b, up.Pid)
		show(b, run(tenant.Cluster, pods), "tenant-%d-pods-ready-s", pods)
		mib, cpu := usage(b, up.Pid)
		show(b, (mib-mibBefore)*1024/float64(pods), "at-%d-pods-KiB/pod", pods)
		show(b, (cpu-cpuBefore)*1000/float64(pods), "at-%d-pods-CPU-ms/pod", pods)
	}
}
