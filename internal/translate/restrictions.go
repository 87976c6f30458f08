package translate

import (
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// An annotation that restricts access must reach the host's controller, or else the object must not.
// Controllers keep adding such annotations, so they are recognized by the words in their keys.

func containsAny(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

// isIngressControllerKey reports whether an annotation key is in the domain of an ingress controller or API gateway.
func isIngressControllerKey(key string) bool {
	domain, _, hasDomain := strings.Cut(key, "/")
	return strings.HasPrefix(key, "kubernetes.io/ingress.") || hasDomain && containsAny(domain,
		"ingress", "nginx", "traefik", "haproxy", "konghq.com", "f5.com", "gke.io", "cloud.google.com", "azure",
		"apisix", "projectcontour.io", "zalando.org", "getambassador.io", "istio.io", "envoyproxy.io", "tyk.io", "ngrok.com")
}

// normalizeAnnotation returns the key's name without separators, and the trimmed value, both in lower case.
func normalizeAnnotation(key, value string) (name, normalizedValue string) {
	name = key[strings.Index(key, "/")+1:]
	return strings.NewReplacer("-", "", "_", "", ".", "").Replace(strings.ToLower(name)), strings.ToLower(strings.TrimSpace(value))
}

func isAddressFilter(name string) bool {
	return containsAny(name, "allowlist", "whitelist", "denylist", "blacklist", "blocklist", "sourcerange", "cidr", "securitygroup", "prefixlist")
}

func isDisabledOrPublic(value string) bool {
	return slices.Contains([]string{"", "false", "none", "off", "public", "external", "internet", "internet-facing"}, value)
}

// restrictsHTTPAccess reports whether an annotation of an Ingress, a route or a backend Service can limit who reaches it.
// Middlewares, plugins and snippets count, because their contents are unknown.
func restrictsHTTPAccess(key, value string) bool {
	name, value := normalizeAnnotation(key, value)
	switch {
	case IsSublets(key), isDisabledOrPublic(value), strings.HasSuffix(name, "realm"), strings.Contains(name, "cors"):
		return false
	case isAddressFilter(name):
		return true
	}
	return isIngressControllerKey(key) && (name == "policy" || containsAny(name,
		"auth", "jwt", "oidc", "basic", "clientca", "verifyclient", "tlsoptions", "allowed", "policies",
		"middleware", "plugin", "snippet", "filter", "predicate", "conditions", "configbackend", "backendconfig",
		"waf", "modsecurity", "owasp", "appprotect", "entrypoints", "privateip", "internal", "servicetype")) ||
		strings.HasPrefix(key, "alb.") && name == "scheme"
}

// restrictsLoadBalancer reports whether a Service's annotation can make its load balancer private, or filter its clients.
func restrictsLoadBalancer(key, value string) bool {
	name, value := normalizeAnnotation(key, value)
	switch {
	case IsSublets(key), isDisabledOrPublic(value):
		return false
	case isAddressFilter(name):
		return true
	}
	name = strings.ReplaceAll(name, "alibabacloud", "") // It contains "acl".
	if strings.HasPrefix(key, "load-balancer.hetzner.cloud/") && (name == "useprivateip" || name == "disableprivateingress") {
		return false // The first concerns backends, and the second leaves only the public address.
	}
	isProviderKey := regexp.MustCompile(`(?i)load-?balancer|^service\.|metallb|lbipam|cilium|gke\.io|qcloud|oraclecloud`).MatchString(key)
	return isProviderKey && (containsAny(value, "internal", "private", "intranet") && containsAny(name, "type", "scheme", "network") || containsAny(name,
		"internal", "private", "subnet", "addresspool", "allowed", "allowrules", "denyrules", "denyall", "firewall", "acl", "disablepublic"))
}

func restrictsAccess(key, value string) bool {
	return restrictsHTTPAccess(key, value) || restrictsLoadBalancer(key, value)
}

// findDroppedRestriction returns the first key that restricts accepts and that passes rejects, or "".
// A Gateway tenant's annotation that is stored under OwnKey counts as dropped.
func findDroppedRestriction(annotations map[string]string, restricts, passes func(key, value string) bool) string {
	for _, storedKey := range slices.Sorted(maps.Keys(annotations)) {
		value := annotations[storedKey]
		if key, isMoved := FromOwnKey(storedKey); isMoved && restricts(key, value) {
			return key
		}
		if restricts(storedKey, value) && !passes(storedKey, value) {
			return storedKey
		}
	}
	return ""
}

func newDroppedRestrictionError(key string) error {
	return fmt.Errorf("the annotation %s can restrict access, and the host would serve the object without it: "+
		"remove it, or ask the host's admin to list it in spec.network.annotations of the Tenant", key)
}

// CheckIngressRestrictions rejects the annotations of an Ingress if the host would not get one that restricts access.
func (t *Tenant) CheckIngressRestrictions(annotations map[string]string) error {
	key := findDroppedRestriction(annotations, restrictsHTTPAccess, func(key, value string) bool { return t.allowsAnnotation(key) || safeOnIngress(key, value) })
	switch {
	case key == "":
		return nil
	case safeOnIngress(key, ""):
		return fmt.Errorf("the annotation %s restricts access, and its value %q passes only if the host's admin lists it in spec.network.annotations "+
			"of the Tenant; values with a line break or a character outside letters, digits, spaces and _./:,$- never pass by default", key, annotations[key])
	}
	return newDroppedRestrictionError(key)
}

// CheckBackend rejects a Service as a backend if the host would not get one of its annotations that restricts access,
// such as GKE's BackendConfig or Kong's plugins.
func (t *Tenant) CheckBackend(service *corev1.Service) error {
	annotations := maps.Clone(service.Annotations)
	maps.DeleteFunc(annotations, func(storedKey, _ string) bool {
		key, isMoved := FromOwnKey(storedKey)
		if !isMoved {
			key = storedKey
		}
		return !isIngressControllerKey(key) || containsAny(key, "load-balancer", "loadbalancer") // These configure the Service's own balancer.
	})
	if key := findDroppedRestriction(annotations, restrictsHTTPAccess, func(key, _ string) bool { return t.allowsAnnotation(key) }); key != "" {
		return fmt.Errorf("backend Service %q: %w", service.Name, newDroppedRestrictionError(key))
	}
	return nil
}

// CheckLoadBalancer rejects a Service whose load balancer on the host would lack a restriction that the Service asks for.
func (t *Tenant) CheckLoadBalancer(service *corev1.Service) error {
	if !t.GetsLoadBalancer(service) {
		return nil
	}
	return t.checkBalancerAnnotations(service.Annotations, t.SharesLoadBalancer(service))
}

// CheckLoadBalancerIP rejects a new request for a private address. stored is the Service before the write, or nil.
// A load balancer that exists keeps the address that the host has chosen, which its Service shows.
func CheckLoadBalancerIP(service, stored *corev1.Service) error {
	if stored != nil && stored.Spec.Type == service.Spec.Type && stored.Spec.LoadBalancerIP == service.Spec.LoadBalancerIP {
		return nil
	}
	if address, err := netip.ParseAddr(service.Spec.LoadBalancerIP); err == nil && address.IsPrivate() {
		return fmt.Errorf("spec.loadBalancerIP %s is private, and the host would choose an address that may be public: "+
			"remove it, or use the provider's annotation once the host's admin lists that in spec.network.annotations of the Tenant", address)
	}
	return nil
}

func (t *Tenant) checkBalancerAnnotations(annotations map[string]string, isShared bool) error {
	key := findDroppedRestriction(annotations, restrictsLoadBalancer, func(key, _ string) bool {
		return key == corev1.AnnotationLoadBalancerSourceRangesKey || !isShared && t.allowsAnnotation(key)
	})
	switch {
	case key == "":
		return nil
	case isShared:
		return fmt.Errorf("the annotation %s can restrict access, and a shared load balancer ignores it: use spec.loadBalancerSourceRanges, "+
			"or ask the host's admin for spec.network.loadBalancers and spec.network.annotations of the Tenant", key)
	}
	return newDroppedRestrictionError(key)
}
