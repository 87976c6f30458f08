package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

func TestGatewayRefusals(t *testing.T) {
	t.Parallel()
	g, neighbour := shared.newGateway(t, ""), shared.newGateway(t, "")
	theirs := runPod(t, neighbour.Tenant, "web").Status.PodIP
	ingress := func(metadata string) string {
		return "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: x, " + metadata + "}, spec: {ingressClassName: own, rules: [{host: " + neighbour.Name + ".example.com}]}}"
	}
	neighbour.Put(t, "%s", ingress("namespace: default")+"\n---\n"+ingress("namespace: kube-public"))
	object := func(kind, rest string) string { return "{apiVersion: " + kind + ", metadata: {name: x}, " + rest + "}" }
	policy := func(egress string) string {
		return object("networking.k8s.io/v1, kind: NetworkPolicy", "spec: {egress: ["+egress+"]}")
	}
	claim := func(spec string) string {
		return object("v1, kind: PersistentVolumeClaim", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}, "+spec+"}")
	}
	Await[corev1.ServiceAccount](t, g.Cluster, "default", nil)
	for manifest, words := range map[string]string{
		webhookYAML("Mutating", "pods", "url: https://example.com"): "mode: Virtual",
		object("apiregistration.k8s.io/v1, kind: APIService", ""):   "mode: Virtual",
		object("v1, kind: Node", ""):                                "mode: Virtual",
		object("v1, kind: PersistentVolume", ""):                    "mode: Virtual",
		widgetCRD + "\n  conversion: {strategy: Webhook}":           "mode: Virtual",
		policy("{}"): "Virtual tenant",
		policy("{to: [{ipBlock: {cidr: 0.0.0.0/0}}]}"):                                       "Virtual tenant",
		podYAML("x", "hostNetwork: true"):                                                    "PodSecurity",
		podYAML("x", "volumes: [{name: v, nfs: {server: x, path: /}}]"):                      "node's own access",
		claim("storageClassName: theirs"):                                                    "StorageClass",
		claim("volumeName: theirs"):                                                          "host's volumes",
		ingress(""):                                                                          "in use outside",
		ingress("annotations: {nginx.ingress.kubernetes.io/app-root: 'x;y'}"):                "app-root",
		object("v1, kind: Service", "spec: {externalIPs: [192.0.2.1], ports: [{port: 80}]}"): "externalIPs",
		object("v1, kind: Service", "spec: {type: LoadBalancer, ports: [{port: 80}]}"):       "costs money",
		object("discovery.k8s.io/v1, kind: EndpointSlice", "addressType: IPv4, endpoints: [{addresses: ["+theirs+"]}]"):                                              "must be a pod in this namespace",
		"{apiVersion: v1, kind: Secret, metadata: {name: x, labels: {sublet.dev/tenant: other}}}":                                                                    "Sublet's own",
		"{apiVersion: v1, kind: Service, metadata: {name: kubernetes, labels: {a: b}}}":                                                                              "Sublet manages",
		"{apiVersion: v1, kind: Secret, metadata: {name: x, annotations: {kubernetes.io/service-account.name: default}}, type: kubernetes.io/service-account-token}": "kubectl create token",
	} {
		if err := g.TryApply(t.Context(), "---\n"+manifest); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", manifest, err, words)
		}
	}

	own := runPod(t, g.Tenant, "web")
	Refused(t, g.Status().Patch(t.Context(), own, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status": {"podIP": %q, "podIPs": [{"ip": %[1]q}]}}`, theirs))), "for the kubelet")
	Must(t, g.Status().Patch(t.Context(), own, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": null}}`))))
	Must(t, Same(Await[corev1.Pod](t, shared.Cluster, g.onHost("web"), nil).Labels, map[string]string{v1alpha1.TenantLabel: g.Name, translate.IngressKey: "default"}))

	// An address goes from the tenant's own slice when its pod gives it up.
	g.Put(t, "%s", object("discovery.k8s.io/v1, kind: EndpointSlice", "addressType: IPv4, endpoints: [{addresses: ["+own.Status.PodIP+"]}]"))
	Must(t, g.Delete(t.Context(), own))
	Await(t, g.Cluster, "x", func(slice *discoveryv1.EndpointSlice) error { return Same(len(slice.Endpoints), 0) })
}

// The test calls the host as the gateway does, with no conversion at all.
func TestGatewayWallsNeedNoConversion(t *testing.T) {
	t.Parallel()
	g, neighbour := shared.newGateway(t, ""), shared.newGateway(t, "")
	as := func(groups ...string) *Cluster {
		return shared.As(t, func(config *rest.Config) {
			config.Impersonate = rest.ImpersonationConfig{UserName: gateway.User(&translate.Tenant{Name: g.Name, View: g.view}), Groups: groups}
		})
	}
	user, wide, own := as(), as(gateway.SharedGroup), g.view.HostNamespace("default")
	for _, namespace := range []string{neighbour.view.HostNamespace("default"), g.HostNamespace, "default", metav1.NamespaceAll} {
		Must(t, Fails(user.List(t.Context(), &corev1.SecretList{}, client.InNamespace(namespace)), apierrors.IsForbidden))
	}
	Must(t, errors.Join(Fails(user.List(t.Context(), &corev1.NamespaceList{}), apierrors.IsForbidden), Fails(user.List(t.Context(), &rbacv1.RoleBindingList{}, client.InNamespace(own)), apierrors.IsForbidden)))
	Must(t, g.Delete(t.Context(), runPod(t, g.Tenant, "first")))
	AwaitGone[corev1.Pod](t, g.Cluster, "first")
	Refused(t, user.DeleteAllOf(t.Context(), &networkingv1.NetworkPolicy{}, client.InNamespace(own)), "Sublet manages")
	Refused(t, user.TryApply(t.Context(), "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {namespace: "+own+", name: p}, spec: {egress: [{to: [{namespaceSelector: {}}]}]}}"), "boundary")
	Refused(t, wide.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: neighbour.view.HostNamespace("kube-public")}}), "not this cluster's")
	Refused(t, wide.TryApply(t.Context(), "{apiVersion: v1, kind: Namespace, metadata: {name: free}}"), "not this cluster's")
	Refused(t, wide.TryApply(t.Context(), strings.ReplaceAll(widgetCRD, "example.com", "free.example.com")), "not this cluster's")
	Must(t, wide.Patch(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: own}}, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged", "team": "x"}}}`))))
	marks := Await[corev1.Namespace](t, shared.Cluster, own, nil).Labels
	Must(t, errors.Join(Same(marks["pod-security.kubernetes.io/enforce"], "baseline"), Same(marks["team"], "")))

	// The host's controllers make this pod.
	g.Put(t, `{apiVersion: batch/v1, kind: Job, metadata: {name: j}, spec: {template: {spec: {restartPolicy: Never, tolerations: [{key: reserved, operator: Exists}], containers: [{name: main, image: nginx}]}}}}`)
	Eventually(t, func() error {
		pods := &corev1.PodList{}
		if Must(t, shared.List(t.Context(), pods, client.InNamespace(own))); len(pods.Items) == 0 {
			return errors.New("no pod yet")
		}
		return errors.Join(Same(pods.Items[0].Spec.DNSPolicy, corev1.DNSNone), Holds(!strings.Contains(fmt.Sprint(pods.Items[0].Spec.Tolerations), "reserved"), "it tolerates the taint"))
	})
}

func TestGatewayRBAC(t *testing.T) {
	t.Parallel()
	g, neighbour := shared.newGateway(t, ""), shared.newGateway(t, "")
	Await[corev1.ServiceAccount](t, g.Cluster, "default", nil)
	issued := token(t, g.Tenant, "default")
	robot := g.WithToken(t, issued)
	name, err := whoAmI(t, robot)
	Must(t, errors.Join(err, Same(name, "system:serviceaccount:default:default")))
	Refused(t, robot.List(t.Context(), &corev1.SecretList{}), `"system:serviceaccount:default:default" cannot list`)

	role := "gateway-" + g.Name
	g.Put(t, `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %s}, rules: [{apiGroups: [""], resources: [secrets, pods/exec], verbs: [get, list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: %[1]s}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: %[1]s},
 subjects: [{kind: Group, name: "system:serviceaccounts:default"}]}`, role)
	Must(t, errors.Join(robot.List(t.Context(), &corev1.SecretList{}), Fails(createSecret(t, robot), apierrors.IsForbidden)))
	_, err = get(t, robot, "/api/v1/namespaces/default/pods/x/exec?command=sh")
	Must(t, Fails(err, apierrors.IsForbidden))
	for _, c := range []*Cluster{shared.Cluster, neighbour.Cluster} {
		Must(t, Fails(c.Get(t.Context(), Key(role), &rbacv1.ClusterRoleBinding{}), apierrors.IsNotFound))
		_, err := whoAmI(t, c.WithToken(t, issued))
		Must(t, Fails(err, apierrors.IsUnauthorized))
	}

	// Not even a token that asks for the host's audience is the host's.
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: []string{"https://kubernetes.default.svc"}}}
	Must(t, g.SubResource("token").Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "default"}}, request))
	_, err = whoAmI(t, shared.WithToken(t, request.Status.Token))
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: request.Status.Token, Audiences: request.Spec.Audiences}}
	Must(t, errors.Join(Fails(err, apierrors.IsUnauthorized), g.Create(t.Context(), review), Same(review.Status.Audiences, []string{"https://kubernetes.default.svc"})))

	// Impersonation stays in the tenant.
	masters := g.As(t, func(config *rest.Config) {
		config.Impersonate = rest.ImpersonationConfig{UserName: "admin", Groups: []string{"system:masters"}}
	})
	Must(t, Same(len(masters.Names(t, &corev1.NamespaceList{})), 4))
}

func TestGatewayQuota(t *testing.T) {
	t.Parallel()
	g := shared.newGateway(t, "quota: {cpu: 2}")
	g.putNamespaces(t, "a", "b")
	pod := func(name, cpu string) string {
		return strings.Replace(podYAML(name, ""), "image: nginx", "image: nginx, resources: {requests: {cpu: "+cpu+"}}", 1)
	}
	g.Put(t, "%s", pod("a/one", "1"))
	Await[corev1.ServiceAccount](t, g.Cluster, "b/default", nil)
	Refused(t, g.TryApply(t.Context(), pod("b/two", "2")), "exceeded quota: tenant."+g.Name, "used: cpu=1", "limited: cpu=2")
	Must(t, Same(runPod(t, g.Tenant, "b/unstated").Spec.Containers[0].Resources.Requests.Cpu().String(), "100m"))
	Await(t, shared.Cluster, g.Name, func(tenant *v1alpha1.Tenant) error {
		return Same(tenant.Status.Quota.Summary, "cpu: 1100m/2, services: 2/502, pods: 2/1k")
	})
}

func TestGatewayCannotFillTheHost(t *testing.T) {
	t.Parallel()
	g := shared.newGateway(t, "limits: {storedMiB: 2}")
	create := func(i int) error {
		return g.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: fmt.Sprint("big-", i)}, Data: map[string]string{"x": strings.Repeat("x", 800<<10)}})
	}
	Must(t, errors.Join(create(0), create(1), create(2)))
	Refused(t, create(3), "2 MiB")
	Must(t, g.Delete(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "big-0"}}))
	Must(t, create(3))
}

func TestGatewayPortsCountAcrossNamespaces(t *testing.T) {
	t.Parallel()
	shared.PutPool(t, "gateway", "")
	shared.ProvideAddresses(t, "gateway")
	g := shared.newGateway(t, "network: {sharedLoadBalancers: {pool: gateway, allServices: true, maxPorts: 2}}")
	g.Put(t, "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, selector: {a: b}, ports: [{port: 80}]}}")
	Await(t, g.Cluster, "web", func(service *corev1.Service) error { return Same(len(service.Status.LoadBalancer.Ingress), 1) })
	g.Put(t, "%s", ClaimYAML("kube-public/second", "pool: theirs, ports: [{port: 81}]"))
	g.AwaitClaim(t, "kube-public/second", "Listening")
	g.Put(t, "%s", ClaimYAML("kube-system/third", "ports: [{port: 82}]"))
	g.AwaitClaim(t, "kube-system/third", "allows 2 ports")
}
