package integration

import (
	"errors"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/sublet-dev/sublet/test/harness"
)

func tenantWithIngress(t *testing.T, spec string) *Tenant {
	t.Helper()
	shared.Put(t, "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: edge}, spec: {controller: example.com/edge}}")
	tenant := shared.NewTenant(t, spec)
	Await[networkingv1.IngressClass](t, tenant.Cluster, "edge", nil)
	return tenant
}

func ingressYAML(name, host, annotations, spec string) string {
	return fmt.Sprintf(`
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: %s, annotations: {%s}}
spec: {rules: [{host: %q, http: {paths: [{path: /%[1]s, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}], %[4]s}`, name, annotations, host, spec)
}

func TestIngressSecretsStayInTheTenant(t *testing.T) {
	t.Parallel()
	tenant := tenantWithIngress(t, "")
	const nginx = "nginx.ingress.kubernetes.io/"
	for _, name := range []string{"default/tls", "default/users", "kube-system/ca"} {
		tenant.Put(t, "{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s}}", Key(name).Namespace, Key(name).Name)
	}
	const tls = "tls: [{secretName: tls}, {secretName: issued}]"
	tenant.Put(t, "%s", ingressYAML("web", "secrets.example.com",
		nginx+"auth-secret: users, "+nginx+"auth-tls-secret: kube-system/ca, "+nginx+"server-alias: x, "+nginx+`rewrite-target: "/;\nx"`, tls))
	host := Await[networkingv1.Ingress](t, shared.Cluster, onHost(tenant, "web"), nil)
	Must(t, errors.Join(
		Same(host.Spec.TLS[0].SecretName, Key(onHost(tenant, "tls")).Name),
		Same(host.Spec.Rules[0].HTTP.Paths[0].Backend.Service.Name, Key(onHost(tenant, "web")).Name),
		Same(host.Annotations[nginx+"auth-secret"], onHost(tenant, "users")),
		Same(host.Annotations[nginx+"auth-tls-secret"], onHost(tenant, "kube-system/ca")),
		Same(host.Annotations[nginx+"server-alias"]+host.Annotations[nginx+"rewrite-target"], ""),
	))
	awaitEvent(t, tenant, "AnnotationsIgnored", "server-alias", "rewrite-target")
	for _, name := range []string{"tls", "users", "kube-system/ca"} {
		Await[corev1.Secret](t, shared.Cluster, onHost(tenant, name), nil)
	}

	// As the host's cert-manager would.
	issued := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: tenant.HostNamespace, Name: host.Spec.TLS[1].SecretName, Labels: host.Labels}}
	Must(t, shared.Create(t.Context(), issued))
	// A new scheduler restarts the tenant.
	shared.Put(t, tenantYAML, tenant.Name, "nodes: {show: All, scheduler: Tenant}")
	shared.AwaitReason(t, tenant.Name, "Running")
	Eventually(t, func() error { return tenant.TryApply(t.Context(), ingressYAML("web", "secrets.example.com", "", tls)) })
	AwaitGone[corev1.Secret](t, shared.Cluster, onHost(tenant, "users"))
	Await(t, shared.Cluster, onHost(tenant, "web"), func(host *networkingv1.Ingress) error { return Same(host.Annotations[nginx+"auth-secret"], "") })
	Must(t, Same(Await[corev1.Secret](t, shared.Cluster, onHost(tenant, "issued"), nil).ResourceVersion, issued.ResourceVersion))
}

func TestAnIngressUsesOnlyAnIssuerThatIsGiven(t *testing.T) {
	t.Parallel()
	const key, acme = "cert-manager.io/cluster-issuer", "kubernetes.io/tls-acme"
	const given, hosts = "sync: {fromHost: [{resource: clusterissuers.cert-manager.io, from: root-ca, to: company}]}", `network: {hosts: ["*.issued.example"]}`
	for name, test := range map[string]struct{ spec, asked, want string }{
		"default":     {"", "root-ca", ""},
		"any-host":    {given, "company", ""},
		"not-given":   {given + ", " + hosts, "root-ca", ""},
		"given":       {given + ", " + hosts, "company", "root-ca"},
		"all-allowed": {"network: {annotations: [" + key + "]}", "root-ca", "root-ca"},
	} {
		t.Run(name, func(t *testing.T) {
			tenant := tenantWithIngress(t, test.spec)
			tenant.Put(t, "%s", ingressYAML("web", name+".issued.example", key+": "+test.asked+", "+acme+": 'true'", ""))
			host := Await[networkingv1.Ingress](t, shared.Cluster, onHost(tenant, "web"), nil)
			Must(t, errors.Join(Same(host.Annotations[key], test.want), Same(host.Annotations[acme], "")))
			awaitEvent(t, tenant, "AnnotationsIgnored", acme)
		})
	}
}

func TestHostNamesBelongToTheFirstTenant(t *testing.T) {
	t.Parallel()
	a, b := tenantWithIngress(t, ""), tenantWithIngress(t, "")
	a.Put(t, "%s", ingressYAML("web", "shop.first.example", "", ""))
	for host, want := range map[string]string{"shop.first.example": "in use", "*.first.example": "in use", "": "no host"} {
		Refused(t, b.TryApply(t.Context(), ingressYAML("web", host, "", "")), want)
	}
	Refused(t, b.TryApply(t.Context(), ingressYAML("web", "b.first.example", "", "tls: [{hosts: [shop.first.example]}]")), "in use")
	a.Put(t, "%s", ingressYAML("api", "shop.first.example", "", ""))
	b.Put(t, "%s", ingressYAML("own", "shop.first.example", "", "ingressClassName: inside")) // It never reaches the host.

	for _, name := range []string{"web", "api"} {
		Await[networkingv1.Ingress](t, shared.Cluster, onHost(a, name), nil)
		Must(t, a.Delete(t.Context(), Await[networkingv1.Ingress](t, a.Cluster, name, nil)))
	}
	Eventually(t, func() error { return b.TryApply(t.Context(), ingressYAML("web", "shop.first.example", "", "")) })

	listed := tenantWithIngress(t, `network: {hosts: ["*.listed.example"]}`)
	listed.Put(t, "%s", ingressYAML("web", "a.listed.example", "", ""))
	Refused(t, listed.TryApply(t.Context(), ingressYAML("web", "unlisted.example", "", "")), "*.listed.example")
}
