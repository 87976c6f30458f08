package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/sublet-dev/sublet/test/harness"
)

func scaleStatefulSet(t *testing.T, c *Cluster, name string, replicas int32, dryRun ...string) error {
	t.Helper()
	key := Key(name)
	scale := &autoscalingv1.Scale{ObjectMeta: metav1.ObjectMeta{Name: key.Name}, Spec: autoscalingv1.ScaleSpec{Replicas: replicas}}
	_, err := c.Typed.AppsV1().StatefulSets(key.Namespace).UpdateScale(t.Context(), key.Name, scale, metav1.UpdateOptions{DryRun: dryRun})
	return err
}

// The writes are dry runs, so that a regression fails the test and does not exhaust the machine's memory.
func TestWorkloadSizeIsBounded(t *testing.T) {
	t.Parallel()
	const setting = "spec.limits.statefulSetReplicas"
	g := shared.newGateway(t, "")
	for mode, tenant := range map[string]*Tenant{"Virtual": newTenant(t), "Gateway": g.Tenant} {
		t.Run(mode, func(t *testing.T) {
			tenant.Put(t, "%s\n---\n%s", workloadYAML("StatefulSet", "db", "replicas: 0"), workloadYAML("DaemonSet", "agent", ""))
			tenant.Put(t, "%s", strings.Replace(workloadYAML("StatefulSet", "large", "replicas: 0"), "image: nginx", "image: nginx, args: ["+strings.Repeat("x", 100<<10)+"]", 1))
			tryApply := func(kind, name, spec string) error {
				return tenant.TryApply(t.Context(), workloadYAML(kind, name, spec), client.DryRunAll)
			}
			for write, test := range map[string]struct {
				err      error
				expected string
			}{
				"create":         {tryApply("StatefulSet", "new", "replicas: 10000000"), setting},
				"update":         {tryApply("StatefulSet", "db", "replicas: 10000000"), setting},
				"scale":          {scaleStatefulSet(t, tenant.Cluster, "db", 10_000_000, metav1.DryRunAll), setting},
				"large template": {scaleStatefulSet(t, tenant.Cluster, "large", 2000, metav1.DryRunAll), setting},
				"maxUnavailable": {tryApply("DaemonSet", "new", "updateStrategy: {rollingUpdate: {maxUnavailable: 2000000000}}"), "100%"},
				"maxSurge":       {tryApply("DaemonSet", "agent", "updateStrategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 2000000000}}"), "100%"},
			} {
				if err := errors.Join(Fails(test.err, apierrors.IsForbidden), Contains(fmt.Sprint(test.err), test.expected)); err != nil {
					t.Errorf("%s: %v", write, err)
				}
			}
			Must(t, scaleStatefulSet(t, tenant.Cluster, "db", 2000, metav1.DryRunAll))
		})
	}
	// The host's autoscaler writes under its own name.
	Refused(t, scaleStatefulSet(t, shared.Cluster, g.onHost("db"), 10_000_000, metav1.DryRunAll), setting)
}

// Lowering the limit leaves an object above it in the store, as an earlier release or a backup can.
func TestStoredStatefulSetAboveTheLimit(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "%s", workloadYAML("StatefulSet", "db", "replicas: 4, podManagementPolicy: Parallel"))
	set := Await(t, tenant.Cluster, "db", func(set *appsv1.StatefulSet) error { return Same(set.Status.ReadyReplicas, 4) })
	shared.Put(t, tenantYAML, tenant.Name, "limits: {statefulSetReplicas: 2}")
	Eventually(t, func() error {
		return Fails(scaleStatefulSet(t, tenant.Cluster, "db", 5, metav1.DryRunAll), apierrors.IsForbidden)
	})

	Must(t, tenant.Delete(t.Context(), tenant.ReadyPod(t, "db-0")))
	awaitEvent(t, tenant, "LimitExceeded", "spec.limits.statefulSetReplicas")
	AwaitGone[corev1.Pod](t, tenant.Cluster, "db-0")
	Must(t, tenant.Patch(t.Context(), set, newMergePatch(`{"metadata": {"labels": {"a": "b"}}}`)))
	Must(t, scaleStatefulSet(t, tenant.Cluster, "db", 3))
	Must(t, Same(tenant.Names(t, &corev1.PodList{}), []string{"default/db-1", "default/db-2", "default/db-3"}))

	Must(t, scaleStatefulSet(t, tenant.Cluster, "db", 2))
	Eventually(t, func() error {
		return Same(tenant.Names(t, &corev1.PodList{}), []string{"default/db-0", "default/db-1"})
	})

	shared.Put(t, tenantYAML, tenant.Name, "limits: {statefulSetReplicas: 1}")
	shared.Tenant(t, tenant.Name)
	Must(t, tenant.Delete(t.Context(), set, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	AwaitGone[appsv1.StatefulSet](t, tenant.Cluster, "db")
}
