package integration

import (
	"errors"
	"fmt"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/sublet-dev/sublet/test/harness"
)

func workloadYAML(kind, name, spec string) string {
	return fmt.Sprintf(`
apiVersion: apps/v1
kind: %s
metadata: {name: %s}
spec: {selector: {matchLabels: {app: %[2]s}}, template: {metadata: {labels: {app: %[2]s}}, spec: {containers: [{name: main, image: nginx}]}}, %s}`, kind, name, spec)
}

const jobYAML = `
apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: busybox}]}}}`

func TestWorkloadControllers(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "%s\n---%s\n---%s\n---%s\n---%s", workloadYAML("Deployment", "web", "replicas: 3"), workloadYAML("StatefulSet", "db", "replicas: 2"),
		workloadYAML("DaemonSet", "agent", ""), jobYAML, `
apiVersion: v1
kind: ReplicationController
metadata: {name: old}
spec: {template: {metadata: {labels: {app: old}}, spec: {containers: [{name: main, image: nginx}]}}}`)
	Await(t, tenant.Cluster, "web", func(d *appsv1.Deployment) error { return Same(d.Status.AvailableReplicas, 3) })
	Await(t, tenant.Cluster, "db", func(s *appsv1.StatefulSet) error { return Same(s.Status.ReadyReplicas, 2) })
	Await(t, tenant.Cluster, "once", func(j *batchv1.Job) error { return Same(j.Status.Succeeded, 1) })
	Await(t, tenant.Cluster, "old", func(r *corev1.ReplicationController) error { return Same(r.Status.ReadyReplicas, 1) })
	Await(t, tenant.Cluster, "agent", func(d *appsv1.DaemonSet) error {
		return Same(int(d.Status.NumberReady), max(1, len(tenant.Names(t, &corev1.NodeList{}))))
	})
	Must(t, Same(shared.Names(t, &appsv1.DeploymentList{}, client.InNamespace(tenant.HostNamespace)), nil))

	Edit(t, tenant.Cluster, "web", "", func(d *appsv1.Deployment) { d.Spec.Template.Spec.Containers[0].Image = "nginx:new" })
	Await(t, tenant.Cluster, "web", func(d *appsv1.Deployment) error {
		return errors.Join(Same(d.Status.ObservedGeneration, 2), Same(d.Status.UpdatedReplicas, 3), Same(d.Status.Replicas, 3))
	})
}

func TestGarbageCollection(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan} {
		tenant.Put(t, "%s", workloadYAML("ReplicaSet", "web", "replicas: 2"))
		set := Await(t, tenant.Cluster, "web", func(r *appsv1.ReplicaSet) error { return Same(r.Status.ReadyReplicas, 2) })
		var want []string
		if policy == metav1.DeletePropagationOrphan {
			want = tenant.Names(t, &corev1.PodList{})
		}
		Must(t, tenant.Delete(t.Context(), set, client.PropagationPolicy(policy)))
		AwaitGone[appsv1.ReplicaSet](t, tenant.Cluster, "web")
		Eventually(t, func() error { return Same(tenant.Names(t, &corev1.PodList{}), want) })
		for _, name := range want {
			Must(t, Same(tenant.ReadyPod(t, name).OwnerReferences, nil))
		}
	}
}

func TestDeletingANamespaceLeavesNothing(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	hostObjects := func() (names []string) {
		for _, list := range []client.ObjectList{&corev1.PodList{}, &corev1.ServiceList{}, &corev1.SecretList{}, &corev1.ConfigMapList{}} {
			names = append(names, shared.Names(t, list, client.InNamespace(tenant.HostNamespace), client.HasLabels{"sublet.dev/namespace"})...)
		}
		return names
	}
	tenant.Put(t, `%s
---
{apiVersion: v1, kind: Namespace, metadata: {name: work}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: work, name: w}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: work, name: web}, spec: {ports: [{port: 80}]}}`, widgetCRD)
	runPod(t, tenant, "work/web")
	Eventually(t, func() error { return Same(len(hostObjects()), 4) }) // With the pod's token and CA.
	Must(t, tenant.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "work"}}))
	AwaitGone[corev1.Namespace](t, tenant.Cluster, "work")
	Must(t, Contains(mustGet(t, tenant.Cluster, "/apis/example.com/v1/widgets"), `"items":[]`))
	Eventually(t, func() error {
		return errors.Join(Same(hostObjects(), nil), Same(tenant.Names(t, &corev1.NodeList{}), nil))
	})
}
