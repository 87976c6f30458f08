package integration

import (
	"errors"
	"fmt"
	"testing"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

func getHTTPRouteKind() customKind { return customKind{"gateway.networking.k8s.io/v1", "HTTPRoute"} }

func getGatewayKind() customKind { return customKind{"gateway.networking.k8s.io/v1", "Gateway"} }

func buildRoute(name, hostname, spec string) string {
	return getHTTPRouteKind().yaml(name, fmt.Sprintf("parentRefs: [{name: main}], hostnames: [%q], %s", hostname, spec))
}

func (m ingressTenant) waitForHostObject(t *testing.T, kind customKind, name string, expected ...string) {
	t.Helper()
	Eventually(t, func() error {
		object, err := kind.get(t, m.world.Cluster, m.getHostKey(name))
		return errors.Join(err, Contains(fmt.Sprint(object.Object["spec"]), expected...))
	})
}

// createRouteTenant creates a Virtual tenant with the Gateway main and the HTTPRoute shop on the host.
func (w *world) createRouteTenant(t *testing.T) ingressTenant {
	t.Helper()
	tenant := w.createIngressTenant(t, "Virtual", "classes: {gateway: [public]}")
	gateway := getGatewayKind().yaml("main", "gatewayClassName: public, listeners: [{name: http, port: 80, protocol: HTTP}]")
	for _, manifest := range []string{gateway, buildRoute("shop", tenant.buildHostname("shop"), "")} {
		Eventually(t, func() error { return tenant.TryApply(t.Context(), manifest) })
	}
	tenant.waitForHostObject(t, getHTTPRouteKind(), "shop")
	tenant.waitForHostObject(t, getGatewayKind(), "main")
	return tenant
}

// The subtests share a host that has the Gateway API and, as on GKE, no IngressClass.
func TestRoutesAndImplicitIngressClasses(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	crds := GatewayAPICRDs(t)
	for _, plural := range []string{"gatewayclasses", "gateways", "httproutes", "grpcroutes"} {
		Must(t, w.Create(t.Context(), crds[plural+".gateway.networking.k8s.io"]))
	}
	Must(t, w.Create(t.Context(), IstioCRDs(t)["virtualservices.networking.istio.io"]))
	for _, manifest := range []string{
		"{apiVersion: gateway.networking.k8s.io/v1, kind: GatewayClass, metadata: {name: public}, spec: {controllerName: example.com/public}}",
		buildRoute("console", "console.host.example", ""),
	} {
		Eventually(t, func() error { return w.TryApply(t.Context(), manifest) })
	}
	for _, subtest := range []struct {
		name string
		run  func(*testing.T, *world)
	}{
		{"GKE in Gateway mode", checkImplicitClassInGatewayMode},
		{"GKE in Virtual mode", checkImplicitClassInVirtualMode},
		{"route restrictions and revocation", checkRouteRestrictionsAndRevocation},
		{"route revocation while asleep", checkRouteRevocationWhileAsleep},
		{"route revocation in Gateway mode", checkRouteRevocationInGatewayMode},
		{"hostnames after a restart", checkHostnamesAfterRestart},
	} {
		t.Run(subtest.name, func(t *testing.T) { subtest.run(t, w) })
	}
}

func checkImplicitClassInGatewayMode(t *testing.T, w *world) {
	tenant := w.createIngressTenant(t, "Gateway", "")
	const byAnnotation = "kubernetes.io/ingress.class: gce"
	hostname := tenant.buildHostname("web")
	Refused(t, tenant.TryApply(t.Context(), ingressYAML("web", hostname, "", "")), "spec.classes.ingress")
	Refused(t, tenant.TryApply(t.Context(), ingressYAML("web", hostname, byAnnotation, "")), "spec.classes.ingress", `"gce"`)
	tenant.Put(t, "%s", ingressYAML("own", hostname, "", "ingressClassName: inside"))
	Refused(t, tenant.TryApply(t.Context(), ingressYAML("own", hostname, byAnnotation, "ingressClassName: inside")), "spec.classes.ingress")

	tenant.setSpec(t, "classes: {ingress: [gce-internal]}")
	Eventually(t, func() error { return tenant.TryApply(t.Context(), ingressYAML("web", hostname, "", "")) })
	Must(t, Same(Await[networkingv1.Ingress](t, w.Cluster, tenant.getHostKey("web"), nil).Annotations["kubernetes.io/ingress.class"], "gce-internal"))
	Refused(t, tenant.TryApply(t.Context(), ingressYAML("public", hostname, byAnnotation, "")), "spec.classes.ingress")
	tenant.setSpec(t, "")
	tenant.waitUntilWithdrawn(t, "web")
}

func checkImplicitClassInVirtualMode(t *testing.T, w *world) {
	tenant := w.createIngressTenant(t, "Virtual", "")
	tenant.setSpec(t, "classes: {ingress: [gce]}")
	Await[networkingv1.IngressClass](t, tenant.Cluster, "gce", nil)
	for name, annotations := range map[string]string{"default": "", "annotated": "kubernetes.io/ingress.class: gce"} {
		tenant.Put(t, "%s", ingressYAML(name, tenant.buildHostname(name), annotations, ""))
		host := Await[networkingv1.Ingress](t, w.Cluster, tenant.getHostKey(name), nil)
		Must(t, errors.Join(Same(host.Annotations["kubernetes.io/ingress.class"], "gce"), Same(host.Spec.IngressClassName, nil)))
	}
	tenant.setSpec(t, "")
	tenant.waitUntilWithdrawn(t, "default")
	AwaitGone[networkingv1.IngressClass](t, tenant.Cluster, "gce")
}

func checkRouteRestrictionsAndRevocation(t *testing.T, w *world) {
	tenant := w.createRouteTenant(t)
	const filter = "rules: [{filters: [{type: ExtensionRef, extensionRef: {group: traefik.io, kind: Middleware, name: auth}}]}]"
	Refused(t, tenant.TryApply(t.Context(), buildRoute("shop", tenant.buildHostname("shop"), filter)), "extensionRef")
	Refused(t, tenant.TryApply(t.Context(), fmt.Sprintf(`{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute,
  metadata: {name: kong, annotations: {konghq.com/plugins: key-auth}}, spec: {parentRefs: [{name: main}], hostnames: [%s]}}`, tenant.buildHostname("kong"))), "konghq.com/plugins")

	tenant.setSpec(t, "classes: {gateway: [public]}, network: {hosts: [other.example]}")
	getHTTPRouteKind().awaitGone(t, w.Cluster, tenant.getHostKey("shop"))
	tenant.setSpec(t, "classes: {gateway: [public]}")
	tenant.waitForHostObject(t, getHTTPRouteKind(), "shop")
	tenant.setSpec(t, "")
	getHTTPRouteKind().awaitGone(t, w.Cluster, tenant.getHostKey("shop"))
	getGatewayKind().awaitGone(t, w.Cluster, tenant.getHostKey("main"))
}

func checkRouteRevocationWhileAsleep(t *testing.T, w *world) {
	tenant := w.createRouteTenant(t)
	putToSleep(t, w, tenant.Tenant)
	tenant.setSpec(t, "classes: {gateway: [public]}, network: {hosts: [other.example]}")
	getHTTPRouteKind().awaitGone(t, w.Cluster, tenant.getHostKey("shop"))
	tenant.waitForHostObject(t, getGatewayKind(), "main")
	tenant.setSpec(t, "classes: {gateway: [other]}")
	getGatewayKind().awaitGone(t, w.Cluster, tenant.getHostKey("main"))
	w.AwaitReason(t, tenant.Name, v1alpha1.ReasonAsleep)
}

func checkRouteRevocationInGatewayMode(t *testing.T, w *world) {
	const grant = "hostCRDs: [httproutes.gateway.networking.k8s.io]"
	tenant := w.createIngressTenant(t, "Gateway", grant)
	Eventually(t, func() error {
		return tenant.TryApply(t.Context(), buildRoute("shop", tenant.buildHostname("shop"), ""))
	})
	Refused(t, tenant.TryApply(t.Context(), buildRoute("shop", "console.host.example", "")), "in use")
	tenant.setSpec(t, grant+", network: {hosts: [other.example]}")
	tenant.waitForHostObject(t, getHTTPRouteKind(), "shop", "name:main.withdrawn.sublet.dev", tenant.buildHostname("shop"))
	tenant.setSpec(t, grant)
	tenant.waitForHostObject(t, getHTTPRouteKind(), "shop", "name:main]")
}

func checkHostnamesAfterRestart(t *testing.T, w *world) {
	w.Put(t, edgeIngressClassYAML)
	sleeping := w.createRouteTenant(t)
	virtualService := customKind{"networking.istio.io/v1", "VirtualService"}
	sleeping.setSpec(t, "classes: {gateway: [public]}, hostCRDs: [virtualservices.networking.istio.io], network: {hosts: ['"+sleeping.buildHostname("*")+"']}")
	Eventually(t, func() error {
		return sleeping.TryApply(t.Context(), virtualService.yaml("mesh", "hosts: ["+sleeping.buildHostname("mesh")+"]"))
	})
	sleeping.waitForHostObject(t, virtualService, "mesh")
	putToSleep(t, w, sleeping.Tenant)
	tenants := []ingressTenant{w.createIngressTenant(t, "Virtual", ""), w.createIngressTenant(t, "Gateway", "")}

	Must(t, errors.Join(w.stop(), w.serve("data")))
	for _, tenant := range tenants {
		for hostname, expected := range map[string]string{
			"console.host.example": "in use", sleeping.buildHostname("shop"): "in use", sleeping.buildHostname("mesh"): "in use",
			"*.com": "spec.network.hosts", "*.co.uk": "spec.network.hosts",
		} {
			err := tenant.TryApply(t.Context(), ingressYAML("web", hostname, "", edgeClassField))
			if err := Contains(fmt.Sprint(err), expected); err != nil {
				t.Errorf("%s tenant, hostname %s: %v", tenant.mode, hostname, err)
			}
		}
		tenant.Put(t, "%s", ingressYAML("web", tenant.buildHostname("*"), "", edgeClassField))
	}
}
