package translate

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

func checkClassifier(t *testing.T, restricts func(key, value string) bool, expected bool, annotations string) {
	t.Helper()
	for annotation := range strings.FieldsSeq(annotations) {
		key, value, _ := strings.Cut(annotation, "=")
		if restricts(key, value) != expected {
			t.Errorf("%s: expected restricts to return %t", annotation, expected)
		}
	}
}

func TestHTTPRestrictionsAreRecognized(t *testing.T) {
	t.Parallel()
	checkClassifier(t, restrictsHTTPAccess, true, `
		nginx.ingress.kubernetes.io/auth-url=x nginx.ingress.kubernetes.io/auth-tls-match-cn=x nginx.ingress.kubernetes.io/enable-modsecurity=True
		nginx.ingress.kubernetes.io/configuration-snippet=x ingress.kubernetes.io/whitelist-source-range=x nginx.org/basic-auth-secret=x nginx.com/jwt-key=x
		traefik.ingress.kubernetes.io/router.middlewares=x traefik.ingress.kubernetes.io/router.entrypoints=x traefik.ingress.kubernetes.io/router.tls.options=x
		haproxy.org/deny-list=x haproxy.org/auth-type=x haproxy.org/client-ca=x haproxy-ingress.github.io/oauth=x haproxy.router.openshift.io/ip_allowlist=x
		konghq.com/plugins=x alb.ingress.kubernetes.io/scheme=internal alb.ingress.kubernetes.io/security-groups=x alb.ingress.kubernetes.io/auth-type=oidc
		alb.ingress.kubernetes.io/wafv2-acl-arn=x alb.ingress.kubernetes.io/mutual-authentication=x alb.ingress.kubernetes.io/conditions.web=x
		cloud.google.com/backend-config=x appgw.ingress.kubernetes.io/waf-policy-for-path=x zalando.org/skipper-filter=x k8s.apisix.apache.org/blocklist-source-range=x
		nginx.ingress.kubernetes.io/Auth-URL=x`)
	checkClassifier(t, restrictsHTTPAccess, false, `
		example.com/author=x nginx.ingress.kubernetes.io/auth-realm=x nginx.ingress.kubernetes.io/enable-modsecurity=false nginx.ingress.kubernetes.io/auth-url=
		nginx.ingress.kubernetes.io/cors-allow-origin=x nginx.ingress.kubernetes.io/proxy-buffer-size=8k alb.ingress.kubernetes.io/scheme=internet-facing
		alb.ingress.kubernetes.io/ssl-policy=x alb.ingress.kubernetes.io/target-type=ip cert-manager.io/cluster-issuer=x helm.sh/resource-policy=keep
		cloud.google.com/neg=x external-dns.alpha.kubernetes.io/hostname=x konghq.com/strip-path=true traefik.ingress.kubernetes.io/service.serversscheme=https`)
}

func TestOnlyTraefiksStandardEntryPointsPass(t *testing.T) {
	t.Parallel()
	for value, expected := range map[string]bool{"websecure": true, "web, websecure": true, "internal": false, "web,traefik": false} {
		if err := (&Tenant{}).CheckIngressRestrictions(map[string]string{traefikEntryPointsKey: value}); (err == nil) != expected {
			t.Errorf("%q: error %v", value, err)
		}
	}
}

func TestLoadBalancerRestrictionsAreRecognized(t *testing.T) {
	t.Parallel()
	checkClassifier(t, restrictsLoadBalancer, true, `
		service.beta.kubernetes.io/aws-load-balancer-internal=true service.beta.kubernetes.io/aws-load-balancer-scheme=internal
		service.beta.kubernetes.io/aws-load-balancer-security-groups=x service.beta.kubernetes.io/azure-allowed-service-tags=x
		service.beta.kubernetes.io/azure-allowed-ip-ranges=x networking.gke.io/load-balancer-type=Internal cloud.google.com/load-balancer-type=Internal
		service.kubernetes.io/ibm-load-balancer-cloud-provider-ip-type=private service.beta.kubernetes.io/openstack-internal-load-balancer=true
		service.beta.kubernetes.io/do-loadbalancer-allow-rules=x service.beta.kubernetes.io/do-loadbalancer-network=INTERNAL
		load-balancer.hetzner.cloud/disable-public-network=true metallb.io/address-pool=x
		service.beta.kubernetes.io/alibaba-cloud-loadbalancer-acl-id=x service.beta.kubernetes.io/alibaba-cloud-loadbalancer-address-type=intranet`)
	checkClassifier(t, restrictsLoadBalancer, false, `
		service.beta.kubernetes.io/aws-load-balancer-internal=false service.beta.kubernetes.io/aws-load-balancer-scheme=internet-facing
		service.beta.kubernetes.io/aws-load-balancer-type=nlb external-dns.alpha.kubernetes.io/internal-hostname=x prometheus.io/scrape=true
		service.beta.kubernetes.io/alibaba-cloud-loadbalancer-spec=x load-balancer.hetzner.cloud/use-private-ip=true`)
}

func TestSharedLoadBalancersRejectGrantedRestrictions(t *testing.T) {
	t.Parallel()
	tenant := &Tenant{Spec: fromYAML[v1alpha1.TenantSpec](t, `{network: {annotations: ["*"], sharedLoadBalancers: {allServices: true}}}`)}
	service := fromYAML[*corev1.Service](t, `{metadata: {annotations: {networking.gke.io/load-balancer-type: Internal}}, spec: {type: LoadBalancer}}`)
	if tenant.CheckLoadBalancer(service) == nil || tenant.Service(service).Spec.Type == corev1.ServiceTypeLoadBalancer {
		t.Error("an internal Service gets a shared load balancer")
	}
}

func TestTheClassAnnotationCannotOverrideAGrantedClass(t *testing.T) {
	t.Parallel()
	tenant := &Tenant{Spec: fromYAML[v1alpha1.TenantSpec](t, `{network: {annotations: ["kubernetes.io/*"]}}`)}
	host, _, err := tenant.Ingress(fromYAML[*networkingv1.Ingress](t, `{metadata: {annotations: {kubernetes.io/ingress.class: gce}}, spec: {ingressClassName: nginx}}`))
	if err != nil || host.Annotations[legacyClassKey] != "" {
		t.Errorf("annotations %v, error %v", host.Annotations, err)
	}
}

func TestWithdrawingAnIngressIsReversible(t *testing.T) {
	t.Parallel()
	for _, manifest := range []string{
		`{}`, `{spec: {ingressClassName: nginx}}`, `{metadata: {annotations: {kubernetes.io/ingress.class: gce}}}`,
		`{metadata: {annotations: {kubernetes.io/ingress.class: gce}}, spec: {ingressClassName: nginx}}`,
	} {
		ingress := fromYAML[*networkingv1.Ingress](t, manifest)
		if WithdrawIngress(ingress); IngressClasses(nil).MayServe(ingress) {
			t.Errorf("%s is still served", manifest)
		}
		RestoreIngress(ingress)
		if diff := cmp.Diff(fromYAML[*networkingv1.Ingress](t, manifest), ingress); diff != "" {
			t.Errorf("%s (-expected +actual):\n%s", manifest, diff)
		}
	}
}

func TestAnUpgradeKeepsIngressesWithNoIngressClass(t *testing.T) {
	t.Parallel()
	ingress, granted, revoked := &networkingv1.Ingress{}, &Tenant{Spec: v1alpha1.TenantSpec{Classes: v1alpha1.Classes{Ingress: []string{"gce"}}}}, &Tenant{}
	revoked.MarkGrantedClass(ingress, ingress, nil)
	if err := revoked.CheckStoredIngressClass(ingress, nil); err != nil {
		t.Errorf("an Ingress of an earlier release is withdrawn: %v", err)
	}
	granted.MarkGrantedClass(ingress, ingress, nil)
	if revoked.CheckStoredIngressClass(ingress, nil) == nil {
		t.Error("an Ingress is served after its grant is revoked")
	}
}

// The annotation's JSON is a stored format.
func TestAWithdrawnLoadBalancerIsRestored(t *testing.T) {
	t.Parallel()
	withdrawn := fromYAML[*corev1.Service](t, `{spec: {type: ClusterIP}, metadata: {annotations: {sublet.dev/withdrawn:
		'{"class":"example.com/lb","sourceRanges":["10.0.0.0/8"],"sourceRangesAnnotation":"10.1.0.0/16","allocateNodePorts":false,"externalTrafficPolicy":"Local"}'}}}`)
	restored := fromYAML[*corev1.Service](t, `{metadata: {annotations: {service.beta.kubernetes.io/load-balancer-source-ranges: 10.1.0.0/16}},
		spec: {type: LoadBalancer, loadBalancerClass: example.com/lb, loadBalancerSourceRanges: [10.0.0.0/8], allocateLoadBalancerNodePorts: false, externalTrafficPolicy: Local}}`)
	service := withdrawn.DeepCopy()
	for _, isGranted := range []bool{true, false, false} {
		expected := withdrawn
		if isGranted {
			expected = restored
		}
		cause := (&Tenant{Spec: v1alpha1.TenantSpec{Network: v1alpha1.Network{LoadBalancers: isGranted}}}).ApplyLoadBalancerGrants(service)
		if diff := cmp.Diff(expected, service); diff != "" || isGranted != (cause == nil) {
			t.Errorf("loadBalancers: %t, cause %v (-expected +actual):\n%s", isGranted, cause, diff)
		}
	}
}

func TestCustomResourcesLoseRevokedGrants(t *testing.T) {
	t.Parallel()
	host := fromYAML[*corev1.ConfigMap](t, `{metadata: {annotations: {sublet.dev/hosts: shop.example.com, sublet.dev/from-host: "secrets:platform/pull"}}}`)
	const hosts, imports = `network: {hosts: ["*.example.com"]}`, `sync: {fromHost: [{resource: secrets, from: platform/pull}]}`
	for spec, expected := range map[string]bool{hosts + ", " + imports: true, hosts: false, imports: false} {
		if (&Tenant{Spec: fromYAML[v1alpha1.TenantSpec](t, "{"+spec+"}")}).GrantsCustom(host) != expected {
			t.Errorf("%s: expected GrantsCustom to return %t", spec, expected)
		}
	}
}

func TestAnExistingLoadBalancerOutlastsItsPrivateIP(t *testing.T) {
	t.Parallel()
	tenant := &Tenant{Spec: fromYAML[v1alpha1.TenantSpec](t, `{network: {loadBalancers: true}}`)}
	service := fromYAML[*corev1.Service](t, `{spec: {type: LoadBalancer, loadBalancerIP: 192.168.1.240}}`)
	if hostType := tenant.Service(service).Spec.Type; hostType != corev1.ServiceTypeLoadBalancer {
		t.Errorf("the host Service has type %s", hostType)
	}
	if created, updated := CheckLoadBalancerIP(service, nil), CheckLoadBalancerIP(service, service); created == nil || updated != nil {
		t.Errorf("a create has error %v, and an update %v; expected only the first", created, updated)
	}
}
