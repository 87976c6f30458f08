//go:build e2e

package e2e

import (
	"os"
	"testing"

	batchv1 "k8s.io/api/batch/v1"

	. "github.com/sublet-dev/sublet/test/harness"
)

// kueue installs a real operator, which has CRDs, admission and conversion webhooks, and an aggregated API.
func kueue(t *testing.T, _ *Server, u *user) {
	manifest := os.Getenv("SUBLET_E2E_KUEUE")
	need(t, manifest != "", "manifest of Kueue in SUBLET_E2E_KUEUE")
	u.kubectl(t, "apply --server-side -f", manifest)
	u.kubectl(t, "-n kueue-system rollout status deployment/kueue-controller-manager --timeout=3m")
	Eventually(t, func() error {
		return u.TryApply(t.Context(), `
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: any}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: small}
spec:
  namespaceSelector: {}
  resourceGroups: [{coveredResources: [cpu], flavors: [{name: any, resources: [{name: cpu, nominalQuota: 10m}]}]}]
---
{apiVersion: kueue.x-k8s.io/v1beta1, kind: LocalQueue, metadata: {name: jobs}, spec: {clusterQueue: small}}`)
	})
	submit := func(name, command string) {
		u.Put(t, `
apiVersion: batch/v1
kind: Job
metadata: {name: %s, labels: {kueue.x-k8s.io/queue-name: jobs}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: %s, command: [sh, -c, %q], resources: {requests: {cpu: 10m}}}]`, name, agnhost, command)
	}
	submit("first", "until [ -e /tmp/done ]; do sleep 0.2; done")
	u.kubectl(t, "wait job/first --for=jsonpath={.status.ready}=1 --timeout=2m")

	// There is room for one, so the second waits its turn.
	submit("second", "true")
	Eventually(t, func() error {
		pending := u.shell.Try(t, "kubectl", "get", "--raw", "/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/small/pendingworkloads")
		return Contains(pending.Out+pending.Err, "job-second")
	})
	Must(t, Same(*Await[batchv1.Job](t, u.Cluster, "second", nil).Spec.Suspend, true))
	u.kubectl(t, "exec job/first -- touch /tmp/done")
	u.kubectl(t, "wait job/first job/second --for=condition=Complete --timeout=2m")
}
