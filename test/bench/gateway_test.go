//go:build bench

package bench

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

// BenchmarkGateway creates Gateway tenants one after another, and times the first one's calls beside the same on the host.
func BenchmarkGateway(b *testing.B) {
	s := serve(b)
	first, _ := s.createIn(b, v1alpha1.ModeGateway, "first")
	const namespaces, objects = 5, 200
	for i := range objects {
		object := configMap(i)
		Must(b, s.Host.Create(b.Context(), object.DeepCopy()))
		if object.Namespace = fmt.Sprint("work-", i%namespaces); i < namespaces {
			first.Put(b, "{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", object.Namespace)
		}
		Must(b, first.Create(b.Context(), object))
	}
	get := func(c *Cluster, namespace string) float64 {
		return median(2001, func(int) {
			_, err := c.Typed.CoreV1().ConfigMaps(namespace).Get(b.Context(), "bench-0", metav1.GetOptions{})
			Must(b, err)
		})
	}
	list := func(c *Cluster, namespace string) float64 {
		return median(201, func(int) {
			list, err := c.Typed.CoreV1().ConfigMaps(namespace).List(b.Context(), metav1.ListOptions{LabelSelector: "group"})
			Must(b, errors.Join(err, Same(len(list.Items), objects)))
		})
	}
	show(b, get(first.Cluster, "work-0")-get(s.Host, "default"), "added-to-get-ms")
	emptyMiB, emptyCPU := idle(b, s.Pid)

	var creates []float64
	for i := 1; i <= *tenantCount; i++ {
		tenant, ms := s.createIn(b, v1alpha1.ModeGateway, fmt.Sprint("bench-", i))
		Must(b, tenant.Create(b.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "neighbour"}}))
		if creates = append(creates, ms); i == 10 || i == 100 || i == *tenantCount {
			mib, millicores := idle(b, s.Pid)
			show(b, percentile(creates[i-9:], 50), "create-%dth-ms", i)
			show(b, (mib-emptyMiB)/float64(i), "at-%d-MiB/tenant", i)
			show(b, (millicores-emptyCPU)/float64(i), "at-%d-millicores/tenant", i)
			show(b, list(first.Cluster, metav1.NamespaceAll), "list-all-beside-%d-ms", i)
			show(b, list(s.Host, "default"), "host-list-one-beside-%d-ms", i)
			show(b, median(201, func(int) { Must(b, firstRequest(b, first.Cluster)) }), "list-namespaces-beside-%d-ms", i)
		}
	}
	show(b, percentile(creates, 50), "create-p50-ms")
	show(b, get(s.Host, "default"), "host-get-ms")
	show(b, get(first.Cluster, "work-0"), "tenant-get-ms")
	s.profile(b, "gateway-heap", "heap")
}
