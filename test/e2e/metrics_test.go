//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	. "github.com/sublet-dev/sublet/test/harness"
)

func usage(t *testing.T, s *Server, u *user) {
	need(t, slices.Contains(hostHas(t, s, "apiservices"), "v1beta1.metrics.k8s.io"), "metrics server")
	u.run(t, "quiet", "")
	u.Put(t, `
apiVersion: apps/v1
kind: Deployment
metadata: {name: busy}
spec:
  selector: {matchLabels: {app: busy}}
  template:
    metadata: {labels: {app: busy}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: main, image: %s, command: [sh, -c, "while :; do :; done"], resources: {requests: {cpu: 10m}, limits: {cpu: 50m}}}]`, agnhost)
	u.kubectl(t, "autoscale deployment busy --max=2 --cpu=50%")
	Eventually(t, func() error { return Contains(u.shell.Try(t, "kubectl", "top", "pods", "-A").Out, "quiet", "busy-") })
	Await(t, u.Cluster, "busy", func(d *appsv1.Deployment) error { return Same(*d.Spec.Replicas, 2) })
	for line := range strings.Lines(u.kubectl(t, "top pods -A --no-headers")) {
		words := strings.Fields(line)
		u.kubectl(t, "get pod -n "+words[0]+" "+words[1])
	}

	node := u.ReadyPod(t, "quiet").Spec.NodeName
	Must(t, Contains(u.kubectl(t, "top nodes"), node))
	for path, want := range map[string]string{"stats/summary": `"name":"quiet"`, "metrics/cadvisor": `pod="quiet"`, "metrics/resource": `pod="quiet"`} {
		body := u.kubectl(t, "get --raw /api/v1/nodes/"+node+"/proxy/"+path)
		Must(t, Contains(body, want))
		Must(t, Holds(!strings.Contains(body, "kube-system") && !strings.Contains(body, "sublet-"), "%s tells of the host: %s", path, body))
	}
}
