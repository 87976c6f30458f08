package integration

import (
	"errors"
	"fmt"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	resourcev1 "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/sublet-dev/sublet/test/harness"
)

func TestClassesReachTheHostOnlyIfGranted(t *testing.T) {
	t.Parallel()
	shared.Put(t, `
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandboxed}, handler: runsc}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: secret}, handler: other}`)
	const pod = `priorityClassName: urgent, runtimeClassName: sandboxed, initContainers: [{name: init, image: x, resources: {limits: {nvidia.com/gpu: "1"}}}]`
	granted := shared.NewTenant(t, "classes: {priority: [urgent], runtime: [sandboxed]}")
	Await[schedulingv1.PriorityClass](t, granted.Cluster, "urgent", nil)
	Eventually(t, func() error { return Same(granted.Names(t, &nodev1.RuntimeClassList{}), []string{"sandboxed"}) })
	granted.Put(t, "%s", podYAML("web", pod))
	host := Await[corev1.Pod](t, shared.Cluster, onHost(granted, "web"), nil)
	Must(t, errors.Join(Same(*host.Spec.Priority, 1000), Same(*host.Spec.RuntimeClassName, "sandboxed")))
	awaitEvent(t, granted, "FailedScheduling", "Insufficient nvidia.com/gpu")

	// Its own classes of the same names are not the host's.
	plain := newTenant(t)
	plain.Put(t, `
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: urgent}, value: 1000}
---
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: sandboxed}, handler: runsc}`)
	Refused(t, plain.TryApply(t.Context(), podYAML("web", pod)), "spec.runtimeClassName")
	for name, class := range map[string]string{"own": "urgent", "system": "system-node-critical"} {
		plain.Put(t, "%s", podYAML(name, "priorityClassName: "+class))
		Must(t, Same(*Await[corev1.Pod](t, shared.Cluster, onHost(plain, name), nil).Spec.Priority, 0))
	}

	shared.Put(t, tenantYAML, granted.Name, "")
	Eventually(t, func() error { return Same(granted.Names(t, &nodev1.RuntimeClassList{}), nil) })
}

func TestResourceClaims(t *testing.T) {
	t.Parallel()
	shared.Put(t, "{apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: gpu}, spec: {}}")
	manifest := `
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: gpu}
spec: {spec: {devices: {requests: [{name: one, exactly: {deviceClassName: gpu}}]}}}
---` + podYAML("web", "resourceClaims: [{name: gpu, resourceClaimTemplateName: gpu}]")
	granted, plain := shared.NewTenant(t, "classes: {device: [gpu]}"), newTenant(t)
	granted.Put(t, "%s", manifest)
	plain.Put(t, "%s", manifest)
	Eventually(t, func() error {
		return Same(len(shared.Names(t, &resourcev1.ResourceClaimList{}, client.InNamespace(granted.HostNamespace))), 1)
	})
	awaitEvent(t, plain, "HostRefused", `DeviceClass "gpu"`)
	Must(t, Same(shared.Names(t, &resourcev1.ResourceClaimTemplateList{}, client.InNamespace(plain.HostNamespace)), nil))
}

func TestWorkloadIdentity(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "workloadIdentities: {default/uploader: bucket-writer}")
	shared.Put(t, "{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: %s, name: bucket-writer}}", tenant.HostNamespace)
	for account, want := range map[string]string{"uploader": "bucket-writer", "bucket-writer": "sublet-workload"} {
		tenant.Put(t, "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: %s}\n---%s", account, podYAML(account, "serviceAccountName: "+account))
		Must(t, Same(Await[corev1.Pod](t, shared.Cluster, onHost(tenant, account), nil).Spec.ServiceAccountName, want))
	}
}

func TestBudgetsHoldOnTheHost(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "%s\n---\n{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}}",
		workloadYAML("Deployment", "web", "replicas: 2"))
	Await(t, shared.Cluster, onHost(tenant, "web"), func(budget *policyv1.PodDisruptionBudget) error {
		return errors.Join(Same(budget.Status.CurrentHealthy, 2), Same(budget.Status.DesiredHealthy, 2))
	})
	pod := Key(shared.Names(t, &corev1.PodList{}, client.InNamespace(tenant.HostNamespace))[0])
	err := shared.Typed.PolicyV1().Evictions(pod.Namespace).Evict(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}})
	Must(t, Fails(err, apierrors.IsTooManyRequests))

	shared.Put(t, tenantYAML, tenant.Name, "sync: {disabled: [PodDisruptionBudget]}")
	AwaitGone[policyv1.PodDisruptionBudget](t, shared.Cluster, onHost(tenant, "web"))
}

func TestLoadBalancersWaitForTheAdmin(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "%s", serviceYAML("web", "type: LoadBalancer, externalTrafficPolicy: Local, ports: [{port: 80}]"))
	awaitEvent(t, tenant, "LoadBalancerNotAllowed", "spec.network.loadBalancers")
	before := Await[corev1.Service](t, tenant.Cluster, "web", nil)

	shared.Put(t, tenantYAML, tenant.Name, "network: {loadBalancers: true}")
	Await(t, shared.Cluster, onHost(tenant, "web"), func(host *corev1.Service) error {
		return errors.Join(Same(host.Spec.Type, corev1.ServiceTypeLoadBalancer), Same(host.Spec.HealthCheckNodePort, before.Spec.HealthCheckNodePort))
	})
	Edit(t, shared.Cluster, onHost(tenant, "web"), "status", func(host *corev1.Service) {
		host.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "203.0.113.7"}}
	})
	Await(t, tenant.Cluster, "web", func(service *corev1.Service) error { return Contains(service.Status.String(), "203.0.113.7") })

	shared.Put(t, tenantYAML, tenant.Name, "")
	Await(t, shared.Cluster, onHost(tenant, "web"), func(host *corev1.Service) error { return Same(host.Spec.Type, corev1.ServiceTypeNodePort) })
	Await(t, tenant.Cluster, "web", func(service *corev1.Service) error { return Same(service.Status.LoadBalancer.Ingress, nil) })
}

func TestTheHostsAdmissionJudgesPods(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	shared.Put(t, `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
  validations: [{expression: "object.metadata.labels['sublet.dev/name'] != 'banned'", message: not on this host}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny], matchResources: {namespaceSelector: {matchLabels: {sublet.dev/tenant: %[1]s}}}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  reinvocationPolicy: Never
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
  mutations: [{patchType: JSONPatch, jsonPatch: {expression: '[JSONPatch{op: "add", path: "/spec/containers/0", value: {"name": "sidecar", "image": "proxy"}}]'}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, matchResources: {namespaceSelector: {matchLabels: {sublet.dev/tenant: %[1]s}}}}`, tenant.Name)
	Eventually(t, func() error {
		return Contains(fmt.Sprint(tenant.TryApply(t.Context(), podYAML("banned", ""), client.DryRunAll)), "not on this host")
	})

	var name string
	Eventually(t, func() error {
		name = "web-" + rand.String(5)
		Must(t, Same(len(runPod(t, tenant, name).Status.ContainerStatuses), 1))
		return Same(len(Await[corev1.Pod](t, shared.Cluster, onHost(tenant, name), nil).Spec.Containers), 2)
	})
	Edit(t, tenant.Cluster, name, "", func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = "nginx:new" })
	Await(t, tenant.Cluster, name, func(pod *corev1.Pod) error { return Same(pod.Status.ContainerStatuses[0].Image, "nginx:new") })
}

// k9s lists, watches and asks can-i, and gives up on a resource if they disagree.
func TestListWatchAndCanIAgree(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, namespace: default, name: default}]`)
	viewer := tenant.WithToken(t, token(t, tenant, "default"))
	lists, err := viewer.Typed.Discovery().ServerPreferredResources()
	Must(t, err)
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, lists))
	Must(t, err)
	answers := map[bool]int{}
	for resource := range resources {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "list", Group: resource.Group, Resource: resource.Resource},
		}}
		Must(t, viewer.Create(t.Context(), review))
		all := dynamic.NewForConfigOrDie(viewer.Config).Resource(resource)
		_, listErr := all.List(t.Context(), metav1.ListOptions{})
		events, watchErr := all.Watch(t.Context(), metav1.ListOptions{})
		if watchErr == nil {
			events.Stop()
		}
		allowed := review.Status.Allowed
		Must(t, Holds(allowed == (listErr == nil) && allowed == (watchErr == nil), "%s: can-i %t, list %v, watch %v", resource, allowed, listErr, watchErr))
		answers[allowed]++
	}
	Must(t, Holds(answers[true] > 10 && answers[false] > 10, "the answers were %v", answers))
}
