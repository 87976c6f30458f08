package integration

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func TestAQuotaKeepsTheDefaultsThatItDoesNotName(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"Virtual", "Gateway"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			spec := "mode: " + mode + ", quota: {cpu: 500}"
			tenant := shared.NewTenant(t, spec)
			waitForLimits := func(expected ...string) {
				Await(t, shared.Cluster, tenant.Name, func(host *v1alpha1.Tenant) error {
					var limits []string
					for _, key := range []corev1.ResourceName{"cpu", "requests.cpu", "pods", "requests.storage"} {
						if limit, ok := host.Status.Quota.Hard[key]; ok {
							limits = append(limits, string(key)+"="+limit.String())
						}
					}
					return Same(limits, expected)
				})
			}
			waitForLimits("cpu=500", "pods=1k", "requests.storage=2Ti")
			Refused(t, tenant.TryApply(t.Context(), claimYAML("huge", "3Ti", `storageClassName: ""`)))
			// The default limit on memory demands no request of a container.
			Must(t, Same(runPod(t, tenant, "web").Spec.Containers[0].Resources.Requests.Memory().IsZero(), true))

			shared.Put(t, tenantYAML, tenant.Name, spec+", unlimited: [requests.storage]")
			waitForLimits("cpu=500", "pods=1k")
		})
	}
}
