package integration

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func smallPod(namespace, name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "nginx"}}}}
}

// makeNamespaces returns once pods can be created in them.
func makeNamespaces(t *testing.T, c *Cluster, prefix string, count int) (names []string) {
	t.Helper()
	for i := range count {
		names = append(names, fmt.Sprint(prefix, "-", i))
		c.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {team: %s}}}", names[i], prefix)
	}
	for _, name := range names {
		Await[corev1.ServiceAccount](t, c, name+"/default", nil)
	}
	return names
}

// stampede creates 200 pods at once, and returns how many were admitted, and the other answers.
func stampede(t *testing.T, c *Cluster, namespaces []string, created func()) (admitted int, refusals []error) {
	t.Helper()
	var mu sync.Mutex
	var group sync.WaitGroup
	for i := range 200 {
		group.Go(func() {
			err := c.Create(t.Context(), smallPod(namespaces[i%len(namespaces)], fmt.Sprint("pod-", i)))
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				refusals = append(refusals, err)
			} else {
				admitted++
				created()
			}
		})
	}
	group.Wait()
	return admitted, refusals
}

func mustAdmitFifty(t *testing.T, c *Cluster, namespaces []string) {
	t.Helper()
	admitted, refusals := stampede(t, c, namespaces, func() {})
	for _, err := range refusals {
		Refused(t, err, "exceeded quota", "pods=50")
	}
	Must(t, Same(admitted, 50))
}

func usedOf(usage corev1.ResourceList, name corev1.ResourceName) string {
	return new(usage[name]).String()
}

func TestTenantQuotaIsNeverOversold(t *testing.T) {
	t.Parallel()
	for range 3 {
		tenant := shared.NewTenant(t, "quota: {pods: 50}")
		mustAdmitFifty(t, tenant.Cluster, makeNamespaces(t, tenant.Cluster, "team", 10))
		Await(t, shared.Cluster, tenant.Name, func(t *v1alpha1.Tenant) error { return Same(t.Status.Quota.Summary, "pods: 50/50") })
	}
}

func TestTwoNamespacesScaleToOneLimit(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "quota: {pods: 10}")
	namespaces := makeNamespaces(t, tenant.Cluster, "team", 2)
	for _, namespace := range namespaces {
		tenant.Put(t, "%s", strings.Replace(workloadYAML("Deployment", "web", "replicas: 10"), "name: web", "name: web, namespace: "+namespace, 1))
	}
	running := func() int {
		return len(tenant.Names(t, &corev1.PodList{}, client.MatchingFields{"status.phase": "Running"}))
	}
	Eventually(t, func() error { return Same(running(), 10) })
	awaitEvent(t, tenant, "FailedCreate", "exceeded quota")
	Must(t, Same(len(shared.Names(t, &corev1.PodList{}, client.InNamespace(tenant.HostNamespace))), 10))
}

func TestTheTenantSeesItsQuota(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "quota: {pods: 3}")
	makeNamespaces(t, tenant.Cluster, "team", 1)
	runPod(t, tenant, "web")
	shows := func(want string) func(*corev1.ResourceQuota) error {
		return func(view *corev1.ResourceQuota) error {
			return Same(usedOf(view.Status.Used, "pods")+"/"+usedOf(view.Status.Hard, "pods"), want)
		}
	}
	view := Await(t, tenant.Cluster, "team-0/sublet", shows("1/3"))
	view.Spec.Hard["pods"] = resource.MustParse("100")
	Refused(t, tenant.Update(t.Context(), view), "the host's admin has set")
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationOrphan} {
		Must(t, tenant.Delete(t.Context(), view, client.PropagationPolicy(policy)))
		view = Await(t, tenant.Cluster, "team-0/sublet", func(back *corev1.ResourceQuota) error { return Holds(back.UID != view.UID, "not back yet") })
	}

	// Its own, stricter quota applies as well, and what that refuses holds no room.
	tenant.Put(t, "{apiVersion: v1, kind: ResourceQuota, metadata: {name: own}, spec: {hard: {pods: 1}}}")
	Await(t, tenant.Cluster, "own", shows("1/1"))
	for range 5 {
		Refused(t, tenant.Create(t.Context(), smallPod("default", "more")), "exceeded quota: own")
	}
	Must(t, tenant.Create(t.Context(), smallPod("team-0", "a")))
	Must(t, Fails(tenant.Create(t.Context(), smallPod("team-0", "a")), apierrors.IsAlreadyExists))
	Must(t, tenant.Create(t.Context(), smallPod("team-0", "dry"), client.DryRunAll))
	Must(t, tenant.Create(t.Context(), smallPod("team-0", "b")))
	Await(t, tenant.Cluster, "default/sublet", shows("3/3"))

	shared.Put(t, tenantYAML, tenant.Name, "quota: {pods: 4}")
	Await(t, tenant.Cluster, "default/sublet", shows("3/4"))
	Must(t, tenant.Delete(t.Context(), Await[corev1.Namespace](t, tenant.Cluster, "team-0", nil)))
	AwaitGone[corev1.Namespace](t, tenant.Cluster, "team-0")
	Await(t, tenant.Cluster, "default/sublet", shows("1/4"))
	Must(t, Same(tenant.Names(t, &corev1.ResourceQuotaList{}, client.InNamespace("team-0")), nil))
}

func TestATenantWithNoQuotaGetsTheDefault(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	Must(t, Same(runPod(t, tenant, "web").Status.QOSClass, corev1.PodQOSBestEffort))
	Must(t, Same(usedOf(Await[corev1.ResourceQuota](t, tenant.Cluster, "sublet", nil).Status.Hard, "pods"), "1k"))
	Refused(t, tenant.TryApply(t.Context(), podYAML("huge", "initContainers: [{name: init, image: x, resources: {requests: {cpu: 300}}}]")), "exceeded quota")
}

func TestAnyQuotaKeyCounts(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, `quota: {requests.example.com/gpu: 1, requests.storage: 1Gi, services.nodeports: 1, secrets: 1, count/widgets.example.com: 1, count/jobs.batch: 1}`)
	tenant.Put(t, "%s", widgetCRD)
	makeNamespaces(t, tenant.Cluster, "team", 1)
	for _, object := range []string{
		`{apiVersion: v1, kind: Pod, metadata: %s, spec: {containers: [{name: main, image: x, resources: {limits: {example.com/gpu: 1}}}]}}`,
		`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: %s, spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
		`{apiVersion: v1, kind: Service, metadata: %s, spec: {type: NodePort, ports: [{port: 80}]}}`,
		`{apiVersion: v1, kind: Secret, metadata: %s}`,
		`{apiVersion: example.com/v1, kind: Widget, metadata: %s}`,
		`{apiVersion: batch/v1, kind: Job, metadata: %s, spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: x}]}}}}`,
	} {
		tenant.Put(t, object, "{name: first}")
		Refused(t, tenant.TryApply(t.Context(), fmt.Sprintf(object, "{namespace: team-0, name: second}")), "exceeded quota: sublet")
	}
	Refused(t, shared.TryApply(t.Context(), fmt.Sprintf(tenantYAML, tenant.Name, "quota: {example.com/gpu: 1}")), "requests.nvidia.com/gpu")
}

// mustNotGrow needs a quota of one CPU and one node port over the namespace.
func mustNotGrow(t *testing.T, c *Cluster, namespace string) {
	t.Helper()
	c.Put(t, `
{apiVersion: v1, kind: Pod, metadata: {namespace: %s, name: web}, spec: {containers: [{name: main, image: x, resources: {requests: {cpu: 500m}}}]}}
---
{apiVersion: v1, kind: Service, metadata: {namespace: %[1]s, name: web}, spec: {ports: [{name: a, port: 80}, {name: b, port: 81}]}}`, namespace)
	Await(t, c, namespace+"/web", func(pod *corev1.Pod) error { return Same(pod.Status.Phase, corev1.PodRunning) })
	resize := func(cpu string) error {
		_, err := c.Typed.CoreV1().Pods(namespace).Patch(t.Context(), "web", types.StrategicMergePatchType,
			[]byte(`{"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "`+cpu+`"}}}]}}`), metav1.PatchOptions{}, "resize")
		return err
	}
	Refused(t, resize("1100m"), "exceeded quota", "cpu=600m")
	Must(t, resize("1"))
	_, err := c.Typed.CoreV1().Services(namespace).Patch(t.Context(), "web", types.MergePatchType, []byte(`{"spec": {"type": "NodePort"}}`), metav1.PatchOptions{})
	Refused(t, err, "exceeded quota", "services.nodeports=2")
}

func TestGrowthIsCheckedLikeACreate(t *testing.T) {
	t.Parallel()
	mustNotGrow(t, shared.NewTenant(t, "quota: {cpu: 1, services.nodeports: 1}").Cluster, "default")
}

func TestPodsWithNoRequestsFitAQuota(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "quota: {cpu: 100m, limits.memory: 512Mi}")
	Await(t, shared.Cluster, tenant.HostNamespace+"/sublet", func(backstop *corev1.ResourceQuota) error { return Same(len(backstop.Status.Used), 5) }) // With the default limits on pods, claims and storage.
	// The pod fills the quota, and on the host it gains a container for its subdomain.
	tenant.Put(t, "%s", podYAML("web", "subdomain: db"))
	resources := tenant.ReadyPod(t, "web").Spec.Containers[0].Resources
	Must(t, Same([]string{usedOf(resources.Requests, "cpu"), usedOf(resources.Requests, "memory"), usedOf(resources.Limits, "memory"), usedOf(resources.Limits, "cpu")},
		[]string{"100m", "128Mi", "512Mi", "0"}))
}

func TestTheHostBacksUpTheQuota(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "quota: {pods: 1}")
	pod := runPod(t, tenant, "web")
	// Its host copy lingers, as one with a long grace period would.
	Edit(t, shared.Cluster, onHost(tenant, "web"), "", func(host *corev1.Pod) {
		host.Finalizers, host.Labels = []string{"example.com/linger"}, nil
	})
	Must(t, tenant.Delete(t.Context(), pod, client.GracePeriodSeconds(0)))
	Eventually(t, func() error {
		return Contains(fmt.Sprint(tenant.Create(t.Context(), smallPod("default", "next"), client.DryRunAll)), "the host cluster refused it", "exceeded quota")
	})
	Edit(t, shared.Cluster, onHost(tenant, "web"), "", func(host *corev1.Pod) { host.Finalizers = nil })
}
