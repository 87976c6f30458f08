package integration

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/sublet-dev/sublet/test/harness"
)

// modeTenant is a tenant of any mode, with the mapping from its pods' names to the host's.
type modeTenant struct {
	*Tenant
	getHostName func(name string) string
}

// forEachMode runs test in parallel for a Virtual and a Gateway tenant with spec.
func (w *world) forEachMode(t *testing.T, spec string, test func(*testing.T, modeTenant)) {
	t.Helper()
	t.Run("Virtual", func(t *testing.T) {
		t.Parallel()
		tenant := w.NewTenant(t, spec)
		Await[corev1.ServiceAccount](t, tenant.Cluster, "default", nil)
		test(t, modeTenant{tenant, func(name string) string { return onHost(tenant, name) }})
	})
	t.Run("Gateway", func(t *testing.T) {
		t.Parallel()
		g := w.newGateway(t, spec)
		Await[corev1.ServiceAccount](t, g.Cluster, "default", nil)
		test(t, modeTenant{g.Tenant, g.onHost})
	})
}

func formatPodWithLimits(name, limits, spec string) string {
	return strings.Replace(podYAML(name, spec), "image: nginx", "image: nginx, resources: {limits: {"+limits+"}}", 1)
}

func TestExtendedResourceRules(t *testing.T) {
	t.Parallel()
	for _, class := range []string{"granted", "ungranted"} {
		shared.Put(t, "{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: %s.example.com}, spec: {extendedResourceName: example.com/%[1]s}}", class)
	}
	shared.forEachMode(t, "classes: {device: [granted.example.com]}", func(t *testing.T, tenant modeTenant) {
		t.Run("a toleration needs a positive quantity", func(t *testing.T) {
			for index, toleration := range []string{"{key: example.com/pool, operator: Exists}", "{operator: Exists}"} {
				for _, quantity := range []int{0, 1} {
					name := fmt.Sprintf("pod-%d-%d", index, quantity)
					tenant.Put(t, "%s", formatPodWithLimits(name, fmt.Sprintf("example.com/pool: %d", quantity), "tolerations: ["+toleration+"]"))
					host := Await[corev1.Pod](t, shared.Cluster, tenant.getHostName(name), nil)
					Must(t, Same(slices.ContainsFunc(host.Spec.Tolerations, func(kept corev1.Toleration) bool { return kept.Key == "example.com/pool" || kept.Key == "" }), quantity > 0))
				}
			}
		})
		t.Run("a device needs its class", func(t *testing.T) {
			for _, format := range []string{"deviceclass.resource.kubernetes.io/%s.example.com: 1", "example.com/%s: 1"} {
				Eventually(t, func() error { // The server's cache may not have the class yet.
					err := tenant.TryApply(t.Context(), formatPodWithLimits("device", fmt.Sprintf(format, "ungranted"), ""), client.DryRunAll)
					return Contains(fmt.Sprint(err), "ungranted.example.com", "spec.classes.device")
				})
				Must(t, tenant.TryApply(t.Context(), formatPodWithLimits("device", fmt.Sprintf(format, "granted"), ""), client.DryRunAll))
			}
		})
	})
}

// The test changes the host's nodes, so it has a host of its own.
func TestNodeRules(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	Edit(t, w.Cluster, "simulated-1", "", func(node *corev1.Node) {
		node.Spec.Taints = []corev1.Taint{{Key: "example.com/pool", Effect: corev1.TaintEffectNoSchedule}}
	})
	setKubeletVersion := func(t *testing.T, name, version string) {
		Edit(t, w.Cluster, name, "status", func(node *corev1.Node) { node.Status.NodeInfo.KubeletVersion = version })
	}
	setKubeletVersion(t, "simulated-2", "v1.34.3-eks-1")

	// A kubelet ignores both NoSchedule taints and extended resources that its node does not have.
	t.Run("a pod that skips the host's scheduler", func(t *testing.T) {
		t.Parallel()
		for _, tenant := range []*Tenant{w.NewTenant(t, "nodes: {show: All, scheduler: Tenant}"), w.newGateway(t, "").Tenant} {
			runPod(t, tenant, "first")
			for _, limits := range []string{"", "example.com/pool: 1"} {
				err := tenant.TryApply(t.Context(), formatPodWithLimits("bound", limits, "nodeName: simulated-1, tolerations: [{operator: Exists}]"), client.DryRunAll)
				if err := Contains(fmt.Sprint(err), "simulated-1", "spec.placement.tolerableTaints"); err != nil {
					t.Errorf("limits {%s}: %v", limits, err)
				}
			}
		}
	})

	formatImagePod := func(name string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {initContainers: [{name: init, image: "private:1", imagePullPolicy: Never}],
  containers: [{name: main, image: "private:1", imagePullPolicy: IfNotPresent}], volumes: [{name: image, image: {reference: "private:1", pullPolicy: IfNotPresent}}]}}`, name)
	}
	checkPolicies := func(t *testing.T, tenant modeTenant, name string, expected ...corev1.PullPolicy) error {
		t.Helper()
		spec := Await[corev1.Pod](t, w.Cluster, tenant.getHostName(name), nil).Spec
		volume := spec.Volumes[slices.IndexFunc(spec.Volumes, func(volume corev1.Volume) bool { return volume.Image != nil })]
		return Same([]corev1.PullPolicy{spec.InitContainers[len(spec.InitContainers)-1].ImagePullPolicy, spec.Containers[0].ImagePullPolicy, volume.Image.PullPolicy}, expected)
	}
	const oldPool = "placement: {nodeSelector: {kubernetes.io/hostname: simulated-2}}"
	t.Run("a kubelet that verifies pull credentials", func(t *testing.T) {
		t.Parallel()
		w.forEachMode(t, "placement: {nodeSelector: {kubernetes.io/hostname: simulated-3}}", func(t *testing.T, tenant modeTenant) {
			tenant.Put(t, "%s", formatImagePod("web"))
			Must(t, checkPolicies(t, tenant, "web", corev1.PullNever, corev1.PullIfNotPresent, corev1.PullIfNotPresent))
		})
	})
	t.Run("a kubelet that does not", func(t *testing.T) {
		t.Parallel()
		w.forEachMode(t, oldPool, func(t *testing.T, tenant modeTenant) {
			for _, manifest := range []string{formatImagePod("web"), strings.ReplaceAll(formatImagePod("web"), `main, image: "private:1"`, `main, image: "private:2"`)} {
				tenant.Put(t, "%s", manifest)
				tenant.ReadyPod(t, "web")
				Must(t, checkPolicies(t, tenant, "web", corev1.PullAlways, corev1.PullAlways, corev1.PullAlways))
			}

			// The opt-out stands for an earlier release, whose pods kept their policies.
			setTrust := func(isTrusted bool) {
				Must(t, w.Patch(t.Context(), w.AwaitReason(t, tenant.Name, "Running"), newMergePatch(`{"spec": {"isolation": {"trustCachedImages": %t}}}`, isTrusted)))
				w.Tenant(t, tenant.Name)
			}
			setTrust(true)
			tenant.Put(t, "%s", formatImagePod("earlier"))
			pod := tenant.ReadyPod(t, "earlier")
			setTrust(false)
			Refused(t, tenant.TryApply(t.Context(), strings.ReplaceAll(formatImagePod("earlier"), `main, image: "private:1"`, `main, image: "private:2"`)), "spec.isolation.trustCachedImages")
			Must(t, tenant.Patch(t.Context(), pod, newMergePatch(`{"metadata": {"labels": {"a": "b"}}}`)))
			Must(t, tenant.SubResource("ephemeralcontainers").Patch(t.Context(), pod, newMergePatch(`{"spec": {"ephemeralContainers": [{"name": "debug", "image": "private:1"}]}}`)))
			host := Await(t, w.Cluster, tenant.getHostName("earlier"), func(host *corev1.Pod) error { return Same(len(host.Spec.EphemeralContainers), 1) })
			Must(t, errors.Join(Same(host.Spec.EphemeralContainers[0].ImagePullPolicy, corev1.PullAlways),
				checkPolicies(t, tenant, "earlier", corev1.PullNever, corev1.PullIfNotPresent, corev1.PullIfNotPresent)))
		})
	})
}
