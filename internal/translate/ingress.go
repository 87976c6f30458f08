package translate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/publicsuffix"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
)

const (
	legacyClassKey = "kubernetes.io/ingress.class"
	nginx          = "nginx.ingress.kubernetes.io/"
	issuerKey      = "cert-manager.io/cluster-issuer"
	issuerResource = "clusterissuers.cert-manager.io"
)

const traefikEntryPointsKey = "traefik.ingress.kubernetes.io/router.entrypoints"

// IngressClass is the class that an Ingress names, in either way.
func IngressClass(ingress *networkingv1.Ingress) string {
	return cmp.Or(ptr.Deref(ingress.Spec.IngressClassName, ""), ingress.Annotations[legacyClassKey])
}

// gkeDefaultClass also serves the Ingresses that name no class.
const gkeDefaultClass = "gce"

// IsImplicitIngressClass reports whether class is one of GKE's, which have no IngressClass and are selected only by annotation.
func IsImplicitIngressClass(class string) bool {
	return slices.Contains([]string{gkeDefaultClass, "gce-internal", "gce-regional-external"}, class)
}

// safeOnIngress accepts annotations that affect only the Ingress's own traffic. The
// value must be plain, since controllers paste it into their configuration.
func safeOnIngress(key, value string) bool {
	if key == traefikEntryPointsKey { // Any other entry point may be on a network that is not for tenants.
		return regexp.MustCompile(`^( *web(secure)? *(,|$))*$`).MatchString(value)
	}
	nginxKeys := []string{
		"affinity", "allowlist-source-range", "app-root", "auth-realm", "auth-secret-type", "auth-type", "auth-tls-verify-client", "auth-tls-verify-depth",
		"backend-protocol", "denylist-source-range", "enable-cors", "force-ssl-redirect", "limit-connections", "limit-rpm",
		"limit-rps", "proxy-body-size", "proxy-buffering", "proxy-connect-timeout", "proxy-read-timeout", "proxy-send-timeout",
		"rewrite-target", "session-cookie-name", "ssl-redirect", "use-regex", "whitelist-source-range",
	}
	name, isNginx := strings.CutPrefix(key, nginx)
	known := isNginx && slices.Contains(nginxKeys, name) || isSecretAnnotation(key) || key == "traefik.ingress.kubernetes.io/router.tls" || key == "kubernetes.io/ingress.allow-http"
	return known && regexp.MustCompile(`^[\w ./:,$-]*$`).MatchString(value)
}

func isSecretAnnotation(key string) bool {
	return key == nginx+"auth-secret" || key == nginx+"auth-tls-secret" || key == nginx+"proxy-ssl-secret"
}

// annotatedSecret reads NAME or NAMESPACE/NAME. Either is the tenant's.
func annotatedSecret(ingress *networkingv1.Ingress, value string) cache.ObjectName {
	if namespace, name, ok := strings.Cut(value, "/"); ok {
		return cache.NewObjectName(namespace, name)
	}
	return cache.NewObjectName(ingress.Namespace, value)
}

// IngressSecrets lists the Secrets that an Ingress needs on the host.
func IngressSecrets(ingress *networkingv1.Ingress) []cache.ObjectName {
	var secrets []cache.ObjectName
	for _, tls := range ingress.Spec.TLS {
		if tls.SecretName != "" {
			secrets = append(secrets, cache.NewObjectName(ingress.Namespace, tls.SecretName))
		}
	}
	for key, value := range ingress.Annotations {
		if isSecretAnnotation(key) {
			secrets = append(secrets, annotatedSecret(ingress, value))
		}
	}
	return secrets
}

// IngressHosts lists the host names that an Ingress takes. "" is every name.
func IngressHosts(ingress *networkingv1.Ingress) []string {
	var hosts []string
	if ingress.Spec.DefaultBackend != nil {
		hosts = append(hosts, "")
	}
	for _, rule := range ingress.Spec.Rules {
		hosts = append(hosts, rule.Host)
	}
	for _, tls := range ingress.Spec.TLS {
		hosts = append(hosts, tls.Hosts...)
	}
	return hosts
}

// listBackends returns pointers into ingress.
func listBackends(ingress *networkingv1.Ingress) (backends []*networkingv1.IngressBackend) {
	if ingress.Spec.DefaultBackend != nil {
		backends = append(backends, ingress.Spec.DefaultBackend)
	}
	for _, rule := range ingress.Spec.Rules {
		if rule.HTTP != nil {
			for i := range rule.HTTP.Paths {
				backends = append(backends, &rule.HTTP.Paths[i].Backend)
			}
		}
	}
	return backends
}

// ListIngressServices returns the names of an Ingress's backend Services.
func ListIngressServices(ingress *networkingv1.Ingress) (names []string) {
	for _, backend := range listBackends(ingress) {
		if backend.Service != nil {
			names = append(names, backend.Service.Name)
		}
	}
	return names
}

// CheckIngressSpec rejects backends that are not Services, and hostnames that the admin has not allowed.
func (t *Tenant) CheckIngressSpec(ingress *networkingv1.Ingress) error {
	if len(ListIngressServices(ingress)) < len(listBackends(ingress)) {
		return errors.New("a backend must be a Service")
	}
	return t.CheckHosts(IngressHosts(ingress))
}

// isPublicSuffixWildcard reports whether host, such as *.com or *.co.uk, covers domains of unrelated owners.
func isPublicSuffixWildcard(host string) bool {
	domain, isWildcard := strings.CutPrefix(host, "*.")
	suffix, _ := publicsuffix.PublicSuffix(domain)
	return isWildcard && suffix == domain
}

// Covers reports whether a host name, which may begin with "*.", includes another.
func Covers(pattern, host string) bool {
	suffix, wild := strings.CutPrefix(pattern, "*")
	return pattern == host || wild && strings.HasSuffix(host, suffix)
}

func (t *Tenant) listsHostname(host string) bool {
	return slices.ContainsFunc(t.Spec.Network.Hosts, func(pattern string) bool { return Covers(pattern, host) })
}

// CheckHosts refuses the host names that the admin has not allowed.
func (t *Tenant) CheckHosts(hosts []string) error {
	allowed := t.Spec.Network.Hosts
	for _, host := range hosts {
		switch {
		case t.listsHostname(host):
		case host == "":
			return errors.New("a rule with no host, or a default backend, would take other tenants' traffic; name a host, or ask the host's admin to list * in spec.network.hosts")
		case len(allowed) > 0:
			return fmt.Errorf("the host %q is not among those that the host's admin allows in spec.network.hosts: %s", host, strings.Join(allowed, ", "))
		case isPublicSuffixWildcard(host):
			return fmt.Errorf("the host %q covers every domain under a public suffix; name your own domain, or ask the host's admin to list it in spec.network.hosts", host)
		}
	}
	return nil
}

// ingressIssuer is the host's name for the ClusterIssuer that an Ingress asks for. As for a Certificate, the admin
// must have given the tenant both the issuer and its host names, since others trust what it signs.
func (t *Tenant) ingressIssuer(ingress *networkingv1.Ingress) (_ string, given bool) {
	issuer, err := t.fromHost(issuerResource, ingress.Namespace, ingress.Annotations[issuerKey])
	return issuer, err == nil && len(t.Spec.Network.Hosts) > 0
}

// Ingress is the host copy of an Ingress. dropped has the annotations that it lacks.
func (t *Tenant) Ingress(ingress *networkingv1.Ingress) (host *networkingv1.Ingress, dropped []string, err error) {
	host = &networkingv1.Ingress{ObjectMeta: t.Meta(ingress), Spec: *ingress.Spec.DeepCopy()}
	// After an update the annotation can differ from the field, and GKE's controller would follow the annotation.
	annotations, class := maps.Clone(ingress.Annotations), IngressClass(ingress)
	delete(annotations, legacyClassKey)
	host.Spec.IngressClassName = &class
	if IsImplicitIngressClass(class) {
		host.Spec.IngressClassName, annotations = nil, labels.Merge(annotations, labels.Set{legacyClassKey: class})
	}
	issuer, given := t.ingressIssuer(ingress)
	dropped = t.copyAnnotations(&host.ObjectMeta, annotations, func(key, value string) bool {
		return key == legacyClassKey || key == issuerKey && given || safeOnIngress(key, value)
	})
	if given {
		host.Annotations[issuerKey] = issuer
	}
	for key, value := range host.Annotations {
		if isSecretAnnotation(key) {
			secret := annotatedSecret(ingress, value)
			host.Annotations[key] = t.HostNamespace + "/" + Name(secret.Namespace, secret.Name)
		}
	}
	for i, tls := range host.Spec.TLS {
		if tls.SecretName != "" {
			host.Spec.TLS[i].SecretName = Name(ingress.Namespace, tls.SecretName)
		}
	}
	for _, backend := range listBackends(host) {
		if backend.Service != nil {
			backend.Service.Name = Name(ingress.Namespace, backend.Service.Name)
		}
	}
	if err := t.CheckIngressSpec(ingress); err != nil {
		return host, dropped, err
	}
	return host, dropped, t.CheckIngressRestrictions(ingress.Annotations)
}
