package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"gopkg.in/go-jose/go-jose.v2"
	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	. "github.com/sublet-dev/sublet/test/harness"
)

// These tests cover the places where upstream assumes one cluster to a process.

func TestCredentialsWorkOnlyInTheirOwnTenant(t *testing.T) {
	t.Parallel()
	a, b := newTenant(t), newTenant(t)
	tokenOfA := token(t, a, "default")
	name, err := whoAmI(t, a.WithToken(t, tokenOfA)) // A shared cache would now know it.
	Must(t, err)
	Must(t, Same(name, "system:serviceaccount:default:default"))

	_, err = whoAmI(t, b.WithToken(t, tokenOfA))
	Must(t, Fails(err, apierrors.IsUnauthorized))
	_, err = whoAmI(t, b.As(t, func(config *rest.Config) { config.CertData, config.KeyData = a.Config.CertData, a.Config.KeyData }))
	Must(t, Fails(err, apierrors.IsUnauthorized))

	// A front proxy's headers name nobody, whatever certificate comes with them.
	for _, from := range []*rest.Config{a.Config, {}} {
		proxied := b.As(t, func(config *rest.Config) { config.CertData, config.KeyData = from.CertData, from.KeyData })
		err = proxied.Typed.CoreV1().RESTClient().Get().Resource("secrets").SetHeader("X-Remote-User", "admin").SetHeader("X-Remote-Group", "system:masters").Do(t.Context()).Error()
		Must(t, Holds(apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err), "got %v", err))
	}

	for tenant, want := range map[*Tenant]bool{a: true, b: false} {
		review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: tokenOfA}}
		Must(t, tenant.Create(t.Context(), review))
		Must(t, Same(review.Status.Authenticated, want))
	}
}

func TestImpersonationIsDecidedPerTenant(t *testing.T) {
	t.Parallel()
	a, b := newTenant(t), newTenant(t)
	a.Put(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: test}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: default, name: default}]`)
	asAlice := func(tenant *Tenant) (string, error) {
		return whoAmI(t, tenant.WithToken(t, token(t, tenant, "default")).As(t, func(config *rest.Config) { config.Impersonate.UserName = "alice" }))
	}
	name, err := asAlice(a)
	Must(t, err)
	Must(t, Same(name, "alice"))
	_, err = asAlice(b)
	Must(t, Fails(err, apierrors.IsForbidden))
}

func TestWebhooksGetNoCredential(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	var seen atomic.Pointer[http.Request]
	backend := newBackend(t, tenant, admit(func(r *http.Request, _ *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		seen.Store(r)
		return admissionv1.AdmissionResponse{Allowed: true}
	}))
	// Upstream sends the server's own credential to the Service of this name.
	tenant.Put(t, `
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: mine, labels: {kubernetes.io/service-name: kubernetes}}
addressType: IPv4
endpoints: [{addresses: [%s]}]
ports: [{name: https, port: 8443}]`, backend.ip)
	tenant.Put(t, "%s", webhookYAML("Validating", "secrets", "service: {namespace: default, name: kubernetes}, caBundle: "+backend.caBundle))
	Eventually(t, func() error { return createSecret(t, tenant.Cluster) })
	Must(t, Same(seen.Load().Header.Get("Authorization"), ""))
	Must(t, Same(len(seen.Load().TLS.PeerCertificates), 0))
}

func TestWebhooksReachOnlyOwnPods(t *testing.T) {
	t.Parallel()
	owner := newTenant(t)
	backend := newBackend(t, owner, admit(func(*http.Request, *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse {
		return admissionv1.AdmissionResponse{Allowed: true}
	}))
	byURL := func(url string) string {
		return webhookYAML("Validating", "secrets", fmt.Sprintf("url: %q, caBundle: %s", url, backend.caBundle))
	}
	owner.Put(t, "%s", byURL("https://"+backend.ip+":8443"))
	Must(t, createSecret(t, owner.Cluster)) // A shared pool would now hold the connection.
	Must(t, Same(backend.connections.Load(), 1))

	for _, url := range []string{"https://" + backend.ip + ":8443", backend.URL, strings.Replace(backend.URL, "127.0.0.1", "localhost", 1)} {
		other := newTenant(t)
		other.Put(t, "%s", byURL(url))
		Refused(t, createSecret(t, other.Cluster), "connects only to the cluster's own pods")
	}
	Must(t, Same(backend.connections.Load(), 1))
}

func TestProxiesReachOnlyOwnPods(t *testing.T) {
	t.Parallel()
	owner, other := newTenant(t), newTenant(t)
	var requests atomic.Int32
	backend := newBackend(t, owner, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		_, _ = fmt.Fprint(w, "hello from ", r.URL.Path, r.Header.Get("Authorization"))
	})
	paths := []string{"/api/v1/namespaces/default/pods/https:backend:8443/proxy/x", "/api/v1/namespaces/default/services/https:backend:https/proxy/x"}
	for _, path := range paths {
		Must(t, Same(mustGet(t, owner.Cluster, path), "hello from /x"))
	}
	connections := backend.connections.Load()

	// A gated pod has no host copy, so the status that the tenant gives it stays.
	other.Put(t, "%s", podYAML("backend", "schedulingGates: [{name: example.com/wait}]"))
	Edit(t, other.Cluster, "backend", "status", func(pod *corev1.Pod) { pod.Status.PodIP = backend.ip })
	other.Put(t, `
apiVersion: v1
kind: Service
metadata: {name: backend}
spec: {ports: [{name: https, port: 443}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: backend, labels: {kubernetes.io/service-name: backend}}
addressType: IPv4
endpoints: [{addresses: [%s], targetRef: {kind: Pod, namespace: default, name: backend}}]
ports: [{name: https, port: 8443}]`, backend.ip)
	for _, path := range paths {
		_, err := get(t, other.Cluster, path)
		Refused(t, err, "is not a pod of this cluster")
		http1 := other.As(t, func(config *rest.Config) { config.NextProtos = []string{"http/1.1"} })
		err = http1.Typed.CoreV1().RESTClient().Get().RequestURI(path).SetHeader("Connection", "Upgrade").SetHeader("Upgrade", "websocket").Do(t.Context()).Error()
		Refused(t, err, "is not a pod of this cluster")
	}
	Must(t, Same(requests.Load(), 2))
	Must(t, Same(backend.connections.Load(), connections))
}

func TestStreamsAndNodesLeadOnlyToOwnPods(t *testing.T) {
	t.Parallel()
	owner, other := newTenant(t), newTenant(t)
	node := runPod(t, owner, "web").Spec.NodeName
	Must(t, Contains(mustGet(t, owner.Cluster, "/api/v1/namespaces/default/pods/web/log"), "simulated"))

	// The same name on the same node, but with no host copy.
	other.Put(t, "%s", podYAML("web", "nodeName: "+node+", nodeSelector: {no: match}"))
	Await(t, other.Cluster, "web", func(pod *corev1.Pod) error { return Contains(pod.Status.String(), "Unschedulable") })
	for _, subresource := range []string{"exec?command=ls&stdout=true", "attach?stdout=true", "portforward?ports=80"} {
		_, err := get(t, other.Cluster, "/api/v1/namespaces/default/pods/web/"+subresource)
		Refused(t, err, "does not have a host assigned")
	}
	log, _ := get(t, other.Cluster, "/api/v1/namespaces/default/pods/web/log")
	Must(t, Same(log, ""))

	_, err := get(t, owner.Cluster, "/api/v1/nodes/"+node+"/proxy/logs/")
	Must(t, Fails(err, apierrors.IsForbidden))
	asSyncer := owner.As(t, func(config *rest.Config) {
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:sublet", Groups: []string{"system:masters"}}
	})
	_, err = asSyncer.Typed.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType,
		[]byte(`{"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.2"}]}}`), metav1.PatchOptions{}, "status")
	Refused(t, err, "read-only")
	Refused(t, owner.TryApply(t.Context(), "{apiVersion: v1, kind: Node, metadata: {name: mine}}"), "read-only")
}

func TestEvictionReadsOwnBudgets(t *testing.T) {
	t.Parallel()
	guarded, free := newTenant(t), newTenant(t)
	guarded.Put(t, `
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}`)
	evict := func(tenant *Tenant) error {
		return tenant.Typed.PolicyV1().Evictions("default").Evict(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"}})
	}
	runPod(t, guarded, "web")
	runPod(t, free, "web")
	Await(t, guarded.Cluster, "web", func(budget *policyv1.PodDisruptionBudget) error { return Same(budget.Status.CurrentHealthy, 1) })
	Must(t, Fails(evict(guarded), apierrors.IsTooManyRequests))
	Must(t, evict(free))
	AwaitGone[corev1.Pod](t, free.Cluster, "web")
	guarded.ReadyPod(t, "web")
}

func TestIssuerDiscoveryHasOwnKeys(t *testing.T) {
	t.Parallel()
	a, b := newTenant(t), newTenant(t)
	signed, err := jose.ParseSigned(token(t, a, "default"))
	Must(t, err)
	for tenant, valid := range map[*Tenant]bool{a: true, b: false} {
		Must(t, Contains(mustGet(t, tenant.Cluster, "/.well-known/openid-configuration"), `"issuer":"https://kubernetes.default.svc.cluster.local"`))
		var set jose.JSONWebKeySet
		Must(t, json.Unmarshal([]byte(mustGet(t, tenant.Cluster, "/openid/v1/jwks")), &set))
		Must(t, Same(len(set.Keys), 1))
		_, err := signed.Verify(set.Keys[0])
		Must(t, Same(err == nil, valid))
	}
}

func TestNothingDescribesTheProcess(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	for _, path := range []string{"/metrics", "/metrics/slis", "/debug/pprof/heap", "/debug/flags/v", "/flagz", "/statusz", "/configz", "/logs/", "/api/../metrics"} {
		_, err := get(t, tenant.Cluster, path)
		Must(t, Fails(err, apierrors.IsNotFound))
	}
	Must(t, Same(tenant.Names(t, &corev1.ComponentStatusList{}), nil))
}

func TestPolicyParametersResolveInTheTenant(t *testing.T) {
	t.Parallel()
	with, without := newTenant(t), newTenant(t)
	with.Put(t, "%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}", widgetCRD)
	createPolicy := func(tenant *Tenant) error {
		tenant.Put(t, `
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: author}
rules:
- {apiGroups: [admissionregistration.k8s.io], resources: ["*"], verbs: ["*"]}
- {apiGroups: [example.com], resources: [widgets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: author}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: author}
subjects: [{kind: ServiceAccount, namespace: default, name: default}]`)
		return tenant.WithToken(t, token(t, tenant, "default")).TryApply(t.Context(), `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: test}
spec:
  paramKind: {apiVersion: example.com/v1, kind: Widget}
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [secrets]}]}
  validations: [{expression: "true"}]`)
	}
	Must(t, createPolicy(with))
	Refused(t, createPolicy(without), `must have "get" permission`)
}

func TestClientsThatSendNoServerName(t *testing.T) {
	t.Parallel()
	a, b := newTenant(t), newTenant(t)
	a.Put(t, "{apiVersion: v1, kind: Secret, metadata: {name: ours}}")
	plain := a.As(t, func(config *rest.Config) { config.ServerName = "" })
	Must(t, Same(plain.Names(t, &corev1.SecretList{}), []string{"default/ours"}))
	Must(t, Contains(mustGet(t, plain, "/api/v1/secrets"), "ours")) // This drops the URL's path.
	_, err := whoAmI(t, plain.WithToken(t, token(t, a, "default")))
	Must(t, err)

	_, err = whoAmI(t, plain.As(t, func(config *rest.Config) { config.Host = b.Config.Host }))
	Must(t, Fails(err, apierrors.IsUnauthorized))
	_, err = whoAmI(t, a.As(t, func(config *rest.Config) { config.Host = b.Config.Host }))
	Must(t, Fails(err, apierrors.IsNotFound))
}
