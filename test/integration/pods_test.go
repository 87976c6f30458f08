package integration

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

func TestBaselineCannotBeRelaxed(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {pod-security.kubernetes.io/enforce: privileged}}}")
	for _, spec := range []string{
		"hostPID: true", "hostNetwork: true", "hostIPC: true",
		"volumes: [{name: root, hostPath: {path: /}}]",
		"initContainers: [{name: init, image: x, securityContext: {privileged: true}}]",
		"initContainers: [{name: init, image: x, ports: [{containerPort: 80, hostPort: 80}]}]",
	} {
		Refused(t, tenant.TryApply(t.Context(), podYAML("bad", spec)), `violates PodSecurity "baseline`)
	}
	debugged := runPod(t, tenant, "good")
	debugged.ResourceVersion = ""
	debugged.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{
		Name: "debug", Image: "x", SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
	}}}
	Refused(t, tenant.SubResource("ephemeralcontainers").Update(t.Context(), debugged), "violates PodSecurity")

	backend := newBackend(t, tenant, admit(func(*http.Request, *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: []byte(`[{"op": "add", "path": "/spec/hostPID", "value": true}]`)}
	}))
	tenant.Put(t, "%s", webhookYAML("Mutating", "pods", backend.service()))
	Refused(t, tenant.TryApply(t.Context(), podYAML("mutated", "")), "violates PodSecurity")

	namespace := Await[corev1.Namespace](t, shared.Cluster, tenant.HostNamespace, nil)
	Must(t, Same(namespace.Labels["pod-security.kubernetes.io/enforce"], "baseline"))
}

func TestTheAdminSetsPodSecurity(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "isolation: {podSecurity: restricted}")
	Refused(t, tenant.TryApply(t.Context(), podYAML("plain", "")), `violates PodSecurity "restricted`)
	Edit(t, shared.Cluster, tenant.Name, "", func(tenant *v1alpha1.Tenant) { tenant.Spec.Isolation.PodSecurity = "privileged" })
	shared.AwaitReason(t, tenant.Name, v1alpha1.ReasonRunning)
	Eventually(t, func() error { return tenant.TryApply(t.Context(), podYAML("trusted", "hostPID: true")) })
	tenant.ReadyPod(t, "trusted")
}

func TestOddNamesAllRun(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	long := strings.Repeat("n", 63)
	tenant.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: %s}}\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: b-default}}", long)
	names := []string{"a-b", "b-default/a", "a.b", "0", long + "/" + strings.Repeat("p.", 126) + "a", long + "/" + strings.Repeat("p.", 126) + "b"}
	for _, name := range names {
		tenant.Put(t, `
apiVersion: v1
kind: Secret
metadata: {namespace: %q, name: %q}
---
apiVersion: v1
kind: Pod
metadata: {namespace: %[1]q, name: %[2]q}
spec: {containers: [{name: main, image: nginx, envFrom: [{secretRef: {name: %[2]q}}]}]}`, Key(name).Namespace, Key(name).Name)
		tenant.ReadyPod(t, name)
		Await[corev1.Secret](t, shared.Cluster, onHost(tenant, name), nil)
	}
	Must(t, Same(len(shared.Names(t, &corev1.PodList{}, client.InNamespace(tenant.HostNamespace))), len(names)))
}

func TestOnlyWhatPodsUseReachesTheHost(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, `
apiVersion: v1
kind: Secret
metadata: {name: unused}
---
apiVersion: v1
kind: Secret
metadata: {name: used, labels: {app.kubernetes.io/instance: tracked}, annotations: {kubernetes.io/service-account.name: default}}
type: kubernetes.io/service-account-token
---%s`, podYAML("web", "volumes: [{name: a, secret: {secretName: used}}, {name: b, configMap: {name: later}}]"))
	pod := tenant.ReadyPod(t, "web")
	secret := Await(t, shared.Cluster, onHost(tenant, "used"), func(secret *corev1.Secret) error { return Holds(len(secret.Data["token"]) > 0, "no token") })
	Must(t, errors.Join(Same(secret.Type, corev1.SecretTypeOpaque), Same(secret.Labels["app.kubernetes.io/instance"], "")))
	name, err := whoAmI(t, tenant.WithToken(t, string(secret.Data["token"])))
	Must(t, errors.Join(err, Same(name, "system:serviceaccount:default:default")))

	for _, value := range []string{"first", "second"} {
		tenant.Put(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: later}, data: {key: %s}}", value)
		Await(t, shared.Cluster, onHost(tenant, "later"), func(configMap *corev1.ConfigMap) error { return Same(configMap.Data["key"], value) })
	}
	Must(t, Fails(shared.Get(t.Context(), Key(onHost(tenant, "unused")), &corev1.Secret{}), apierrors.IsNotFound))
	Must(t, tenant.Delete(t.Context(), pod))
	AwaitGone[corev1.Secret](t, shared.Cluster, onHost(tenant, "used"))
}

func tokenSecret(tenant *Tenant, pod string) string {
	return tenant.HostNamespace + "/" + translate.TokenSecretName("default", pod)
}

func TestTokensAreRenewedAndDieWithTheirPod(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	pod := runPod(t, tenant, "web")
	var key string
	for key = range translate.Tokens(pod) {
		break
	}
	first := Await(t, shared.Cluster, tokenSecret(tenant, "web"), func(secret *corev1.Secret) error {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: string(secret.Data[key])}}
		return errors.Join(tenant.Create(t.Context(), review), Contains(fmt.Sprint(review.Status.User.Extra), pod.Spec.NodeName))
	})
	_, err := whoAmI(t, shared.WithToken(t, string(first.Data[key])))
	Must(t, Fails(err, apierrors.IsUnauthorized))

	Edit(t, shared.Cluster, tokenSecret(tenant, "web"), "", func(secret *corev1.Secret) {
		secret.Annotations["sublet.dev/renew-at"] = time.Now().Add(2 * time.Second).UTC().Format(time.RFC3339)
	})
	renewed := Await(t, shared.Cluster, tokenSecret(tenant, "web"), func(secret *corev1.Secret) error {
		return Holds(!slices.Equal(secret.Data[key], first.Data[key]), "not renewed")
	})
	Must(t, Same(renewed.UID, first.UID))
	asPod := tenant.WithToken(t, string(renewed.Data[key]))
	_, err = whoAmI(t, asPod)
	Must(t, err)

	Must(t, tenant.Delete(t.Context(), pod))
	AwaitGone[corev1.Pod](t, tenant.Cluster, "web")
	_, err = whoAmI(t, asPod)
	Must(t, Fails(err, apierrors.IsUnauthorized))
}

func TestPodUpdatesReachTheHost(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, `
apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  schedulingGates: [{name: example.com/wait}]
  readinessGates: [{conditionType: example.com/ok}]
  containers: [{name: main, image: nginx, resources: {requests: {cpu: 100m}}}]`)
	host := func(check func(*corev1.Pod) error) { Await(t, shared.Cluster, onHost(tenant, "web"), check) }
	Edit(t, tenant.Cluster, "web", "", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = nil })
	Await(t, tenant.Cluster, "web", func(pod *corev1.Pod) error {
		return errors.Join(Same(pod.Status.Phase, corev1.PodRunning), Same(podutil.IsPodReady(pod), false))
	})
	Edit(t, tenant.Cluster, "web", "status", func(pod *corev1.Pod) {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{Type: "example.com/ok", Status: corev1.ConditionTrue})
	})
	tenant.ReadyPod(t, "web")

	Edit(t, tenant.Cluster, "web", "", func(pod *corev1.Pod) { pod.Spec.Containers[0].Image = "nginx:new" })
	host(func(pod *corev1.Pod) error { return Same(pod.Spec.Containers[0].Image, "nginx:new") })
	Edit(t, tenant.Cluster, "web", "ephemeralcontainers", func(pod *corev1.Pod) {
		pod.Spec.EphemeralContainers = []corev1.EphemeralContainer{{EphemeralContainerCommon: corev1.EphemeralContainerCommon{Name: "debug", Image: "busybox"}}}
	})
	host(func(pod *corev1.Pod) error { return Same(len(pod.Spec.EphemeralContainers), 1) })
	Edit(t, tenant.Cluster, "web", "resize", func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("200m")
	})
	host(func(pod *corev1.Pod) error {
		return Same(pod.Spec.Containers[0].Resources.Requests.Cpu().String(), "200m")
	})
	Await(t, tenant.Cluster, "web", func(pod *corev1.Pod) error { return Same(pod.Status.ObservedGeneration, pod.Generation) })
}

func TestHostDefaultsDoNotKeepAPodFromReady(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	shared.Put(t, "{apiVersion: v1, kind: LimitRange, metadata: {namespace: %s, name: l}, spec: {limits: [{type: Container, default: {cpu: 100m, memory: 64Mi}}]}}", tenant.HostNamespace)
	Eventually(t, func() error {
		name := "web-" + rand.String(5)
		pod := runPod(t, tenant, name)
		host := Await[corev1.Pod](t, shared.Cluster, onHost(tenant, name), nil)
		return errors.Join(Same(pod.Status.QOSClass, corev1.PodQOSBestEffort), Same(host.Status.QOSClass, corev1.PodQOSGuaranteed))
	})
}

func TestHostRefusalsReachTheUser(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "%s", podYAML("gated", "schedulingGates: [{name: example.com/wait}]"))
	shared.Put(t, `{apiVersion: v1, kind: ResourceQuota, metadata: {namespace: %s, name: none}, spec: {hard: {pods: "0"}}}`, tenant.HostNamespace)
	quota := Await(t, shared.Cluster, tenant.HostNamespace+"/none", func(quota *corev1.ResourceQuota) error { return Same(len(quota.Status.Used), 1) })
	Eventually(t, func() error {
		return Fails(tenant.TryApply(t.Context(), podYAML("web", ""), client.DryRunAll), apierrors.IsForbidden)
	})
	Refused(t, tenant.TryApply(t.Context(), podYAML("web", "")), "the host cluster refused it", "exceeded quota")

	// What fails later becomes a condition and an Event, and is tried again.
	Edit(t, tenant.Cluster, "gated", "", func(pod *corev1.Pod) { pod.Spec.SchedulingGates = nil })
	Await(t, tenant.Cluster, "gated", func(pod *corev1.Pod) error { return Contains(pod.Status.String(), "HostRefused", "exceeded quota") })
	awaitEvent(t, tenant, "HostRefused", "exceeded quota")
	Must(t, shared.Delete(t.Context(), quota))
	tenant.ReadyPod(t, "gated")
}

func awaitEvent(t *testing.T, tenant *Tenant, reason string, words ...string) {
	t.Helper()
	Eventually(t, func() error {
		events := &corev1.EventList{}
		Must(t, tenant.List(t.Context(), events, client.MatchingFields{"reason": reason}))
		return Contains(events.String(), words...)
	})
}

func TestEventsUseTheTenantsNames(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	pod := runPod(t, tenant, "web")
	awaitEvent(t, tenant, "Scheduled", "Successfully assigned default/web to "+pod.Spec.NodeName, string(pod.UID))
	Must(t, Same(tenant.Names(t, &corev1.NodeList{}), []string{pod.Spec.NodeName}))
}

func TestEvictionOnTheHostDeletesThePod(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	for _, grace := range []int64{30, 0} {
		runPod(t, tenant, "web")
		Must(t, shared.Delete(t.Context(), Await[corev1.Pod](t, shared.Cluster, onHost(tenant, "web"), nil), client.GracePeriodSeconds(grace)))
		AwaitGone[corev1.Pod](t, tenant.Cluster, "web")
	}
}

func TestForeignHostObjectsAreLeftAlone(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	key := Key(onHost(tenant, "settings"))
	foreign := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}, Data: map[string]string{"owner": "host"}}
	Must(t, shared.Create(t.Context(), foreign))
	tenant.Put(t, "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\n---%s", podYAML("blocked", "volumes: [{name: v, configMap: {name: settings}}]"))
	runPod(t, tenant, "later")
	Must(t, Same(Await[corev1.ConfigMap](t, shared.Cluster, key.String(), nil).ResourceVersion, foreign.ResourceVersion))
	Must(t, Fails(shared.Get(t.Context(), Key(onHost(tenant, "blocked")), &corev1.Pod{}), apierrors.IsNotFound))
}
