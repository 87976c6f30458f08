//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"

	. "github.com/sublet-dev/sublet/test/harness"
)

// BenchmarkClaims times a claim on an existing shared load balancer until it is Ready. The
// baseline is only creating a NodePort Service.
func BenchmarkClaims(b *testing.B) {
	s := serve(b)
	s.Host.PutPool(b, "default", "capacity: 50, maxBalancers: 100")
	s.Host.ProvideAddresses(b, "default")
	name := func(i int) string { return fmt.Sprint("claim-", i) }
	create := func(i int) error {
		return s.Host.TryApply(b.Context(), ClaimYAML(name(i), "ports: [{targetPort: 80}]"))
	}
	made := 0
	for _, count := range []int{10, 1001} {
		perSecond(b, count-made, func(i int) error { return create(made + i) })
		for ; made < count; made++ {
			s.Host.AwaitClaim(b, name(made), "Listening")
		}
		time.Sleep(idleWindow / 3)
		show(b, median(21, func(int) {
			Must(b, create(made))
			s.Host.AwaitClaim(b, name(made), "Listening")
			made++
		}), "ready-beside-%d-ms", count)
		show(b, median(21, func(i int) {
			s.Host.Put(b, "{apiVersion: v1, kind: Service, metadata: {name: own-%d-%d}, spec: {type: NodePort, ports: [{port: 80}]}}", count, i)
		}), "node-port-beside-%d-ms", count)
	}
}
