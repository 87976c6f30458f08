//go:build e2e

package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/sublet-dev/sublet/test/harness"
)

func sleep(t *testing.T, s *Server, u *user) {
	u.Put(t, `
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {%s}}
---
apiVersion: v1
kind: Pod
metadata: {name: app}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: main, image: %s, volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]`, claimSpec, agnhost)
	u.kubectl(t, "create clusterrolebinding viewer --clusterrole=view --serviceaccount=default:default")
	u.ReadyPod(t, "app")
	u.expect(t, "app", "echo precious > /data/file; cat /data/file", "precious")

	s.Shell.Run(t, s.Program, "sleep", u.Name)
	Eventually(t, func() error {
		return Same(s.Host.Names(t, &corev1.PodList{}, client.InNamespace(u.HostNamespace)), nil)
	})
	u.kubectl(t, "wait pod/app --for=condition=Ready --timeout=2m")
	u.expect(t, "app", "cat /data/file", "precious")
	u.expect(t, "app", listNamespaces, "default kube-node-lease kube-public kube-system")
}
