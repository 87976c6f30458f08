package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

const (
	nginxPrefix          = "nginx.ingress.kubernetes.io/"
	authURLKey           = nginxPrefix + "auth-url"
	internalBalancerKey  = "service.beta.kubernetes.io/azure-load-balancer-internal"
	edgeClassField       = "ingressClassName: edge"
	edgeIngressClassYAML = "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: edge}, spec: {controller: example.com/edge}}"
)

// ingressTenant is a Virtual or a Gateway tenant, for tests that cover both modes.
type ingressTenant struct {
	*Tenant
	world *world
	mode  string
	// getHostKey returns NAMESPACE/NAME of the host object for one of the tenant's objects.
	getHostKey func(name string) string
}

func (w *world) createIngressTenant(t *testing.T, mode, spec string) ingressTenant {
	t.Helper()
	if mode == "Gateway" {
		tenant := w.newGateway(t, spec)
		return ingressTenant{tenant.Tenant, w, mode, tenant.onHost}
	}
	tenant := w.NewTenant(t, spec)
	return ingressTenant{tenant, w, mode, func(name string) string { return onHost(tenant, name) }}
}

// runWithIngressTenants runs test in parallel for a Virtual and a Gateway tenant of the shared host, which has the IngressClass edge.
func runWithIngressTenants(t *testing.T, spec string, test func(*testing.T, ingressTenant)) {
	t.Helper()
	shared.Put(t, edgeIngressClassYAML)
	for _, mode := range []string{"Virtual", "Gateway"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			tenant := shared.createIngressTenant(t, mode, spec)
			Await[networkingv1.IngressClass](t, tenant.Cluster, "edge", nil)
			test(t, tenant)
		})
	}
}

func (m ingressTenant) setSpec(t *testing.T, spec string) {
	t.Helper()
	m.world.Put(t, tenantYAML, m.Name, "mode: "+m.mode+", "+spec)
}

func (m ingressTenant) buildHostname(prefix string) string { return prefix + "." + m.Name + ".example" }

// waitUntilPublished returns the host Ingress once it has the class edge.
func (m ingressTenant) waitUntilPublished(t *testing.T, name string) *networkingv1.Ingress {
	t.Helper()
	return Await(t, m.world.Cluster, m.getHostKey(name), func(host *networkingv1.Ingress) error { return Same(translate.IngressClass(host), "edge") })
}

// waitUntilWithdrawn returns once the host has no Ingress, or for a Gateway tenant one with its rules and a class that no controller has.
func (m ingressTenant) waitUntilWithdrawn(t *testing.T, name string) {
	t.Helper()
	if m.mode != "Gateway" {
		AwaitGone[networkingv1.Ingress](t, m.world.Cluster, m.getHostKey(name))
		return
	}
	Await(t, m.world.Cluster, m.getHostKey(name), func(host *networkingv1.Ingress) error {
		return errors.Join(Contains(translate.IngressClass(host), "withdrawn.sublet.dev"), Same(len(host.Spec.Rules), 1))
	})
}

func (m ingressTenant) waitForHostServiceType(t *testing.T, name string, expected corev1.ServiceType) *corev1.Service {
	t.Helper()
	return Await(t, m.world.Cluster, m.getHostKey(name), func(host *corev1.Service) error { return Same(host.Spec.Type, expected) })
}

func buildAnnotatedService(name, annotations, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {%s}}, spec: {selector: {app: web}, ports: [{port: 80}], %s}}", name, annotations, spec)
}

type apiWarningRecorder struct{ strings.Builder }

func (r *apiWarningRecorder) HandleWarningHeader(_ int, _, text string) {
	_, _ = r.WriteString(text + "\n")
}

func TestIngressRestrictionsAreTranslatedOrDenied(t *testing.T) {
	t.Parallel()
	runWithIngressTenants(t, "", func(t *testing.T, tenant ingressTenant) {
		for key, value := range map[string]string{
			authURLKey:                                         "https://login.example/check",
			nginxPrefix + "allowlist-source-range":             "10.0.0.0/8;",
			nginxPrefix + "server-snippet":                     "deny all;",
			"traefik.ingress.kubernetes.io/router.middlewares": "default-auth@kubernetescrd",
			"haproxy.org/allow-list":                           "10.0.0.0/8",
			"konghq.com/plugins":                               "key-auth",
			"alb.ingress.kubernetes.io/inbound-cidrs":          "10.0.0.0/8",
			"appgw.ingress.kubernetes.io/use-private-ip":       "true",
		} {
			err := tenant.TryApply(t.Context(), ingressYAML("denied", tenant.buildHostname("denied"), fmt.Sprintf("%s: %q", key, value), edgeClassField))
			if err := Contains(fmt.Sprint(err), key, "spec.network.annotations"); err != nil {
				t.Error(err)
			}
		}

		const ranges = nginxPrefix + "allowlist-source-range: '10.0.0.0/8, 2001:db8::/32', " + nginxPrefix + "denylist-source-range: 10.1.0.0/16"
		tenant.Put(t, "%s", ingressYAML("ranges", tenant.buildHostname("ranges"), ranges, edgeClassField))
		annotations := tenant.waitUntilPublished(t, "ranges").Annotations
		Must(t, errors.Join(
			Same(annotations[nginxPrefix+"allowlist-source-range"], "10.0.0.0/8, 2001:db8::/32"),
			Same(annotations[nginxPrefix+"denylist-source-range"], "10.1.0.0/16"),
			Same(tenant.Names(t, &networkingv1.IngressList{}), []string{"default/ranges"}),
		))

		// A controller in the tenant reads the annotation itself.
		tenant.Put(t, "%s", ingressYAML("own", tenant.buildHostname("own"), authURLKey+": 'https://login.example'", "ingressClassName: inside"))

		// A restriction on a backend Service applies to the Ingress in front of it.
		tenant.Put(t, "%s", buildAnnotatedService("web", `cloud.google.com/backend-config: '{"default": "iap"}'`, ""))
		tenant.waitUntilWithdrawn(t, "ranges")
		Refused(t, tenant.TryApply(t.Context(), ingressYAML("new", tenant.buildHostname("new"), "", edgeClassField)), "backend-config", `Service "web"`)
		tenant.Put(t, "%s", buildAnnotatedService("web", "", ""))
		tenant.waitUntilPublished(t, "ranges")
	})
}

func TestDroppedAnnotationsAreAPIWarnings(t *testing.T) {
	t.Parallel()
	runWithIngressTenants(t, "network: {loadBalancers: true}", func(t *testing.T, tenant ingressTenant) {
		const dropped, bookkeeping = "external-dns.alpha.kubernetes.io/ttl", "meta.helm.sh/release-name"
		const annotations = dropped + ": '60', " + bookkeeping + ": web"
		for _, manifest := range []string{ingressYAML("web", tenant.buildHostname("web"), annotations, edgeClassField), buildAnnotatedService("web", annotations, "type: LoadBalancer")} {
			warnings, config := &apiWarningRecorder{}, rest.CopyConfig(tenant.Config)
			config.WarningHandler = warnings
			recordingClient, err := client.NewWithWatch(config, client.Options{})
			Must(t, err)
			Must(t, (&Cluster{WithWatch: recordingClient}).TryApply(t.Context(), manifest))
			Must(t, errors.Join(Contains(warnings.String(), dropped, "spec.network.annotations"), Holds(!strings.Contains(warnings.String(), bookkeeping), "warnings: %s", warnings)))
		}
	})
}

func TestLoadBalancerRestrictionsAreTranslatedOrDenied(t *testing.T) {
	t.Parallel()
	runWithIngressTenants(t, "network: {loadBalancers: true}", func(t *testing.T, tenant ingressTenant) {
		internal := buildAnnotatedService("web", internalBalancerKey+": 'true'", "type: LoadBalancer")
		Refused(t, tenant.TryApply(t.Context(), internal), internalBalancerKey, "spec.network.annotations")
		Refused(t, tenant.TryApply(t.Context(), buildAnnotatedService("web", "", "type: LoadBalancer, loadBalancerIP: 10.1.2.3")), "spec.loadBalancerIP")
		Must(t, Fails(shared.Get(t.Context(), Key(tenant.getHostKey("web")), &corev1.Service{}), apierrors.IsNotFound))
		tenant.Put(t, "%s", buildAnnotatedService("web", "", "type: LoadBalancer"))
		Refused(t, tenant.TryApply(t.Context(), internal), internalBalancerKey)

		tenant.setSpec(t, "network: {loadBalancers: true, annotations: ["+internalBalancerKey+"]}")
		Eventually(t, func() error { return tenant.TryApply(t.Context(), internal) })
		Await(t, shared.Cluster, tenant.getHostKey("web"), func(host *corev1.Service) error {
			return errors.Join(Same(host.Spec.Type, corev1.ServiceTypeLoadBalancer), Same(host.Annotations[internalBalancerKey], "true"))
		})

		// Without the annotation, the balancer would become public.
		tenant.setSpec(t, "network: {loadBalancers: true}")
		tenant.waitForHostServiceType(t, "web", corev1.ServiceTypeNodePort)
		Must(t, Same(Await[corev1.Service](t, tenant.Cluster, "web", nil).Annotations[internalBalancerKey], "true"))
	})
}

// The host admin's updates bypass the webhook, so they can recreate what the previous release stored.
func TestStoredGatewayRestrictionsAreEnforced(t *testing.T) {
	t.Parallel()
	shared.Put(t, edgeIngressClassYAML)
	tenant := shared.createIngressTenant(t, "Gateway", "")
	const allowlistKey = nginxPrefix + "allowlist-source-range"
	for name, key := range map[string]string{"ranges": allowlistKey, "login": authURLKey} {
		tenant.Put(t, "%s", ingressYAML(name, tenant.buildHostname(name), "", edgeClassField))
		Edit(t, shared.Cluster, tenant.getHostKey(name), "", func(host *networkingv1.Ingress) {
			metav1.SetMetaDataAnnotation(&host.ObjectMeta, translate.OwnKey(key), "10.0.0.0/8")
		})
	}
	Await(t, shared.Cluster, tenant.getHostKey("ranges"), func(host *networkingv1.Ingress) error {
		return errors.Join(Same(host.Annotations[allowlistKey], "10.0.0.0/8"), Same(ptr.Deref(host.Spec.IngressClassName, ""), "edge"))
	})
	tenant.waitUntilWithdrawn(t, "login")
	awaitEvent(t, tenant.Tenant, "Withdrawn", authURLKey)
}
