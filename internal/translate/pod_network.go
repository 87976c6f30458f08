package translate

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/kubernetes/pkg/apis/core/v1/helper"
	corevalidation "k8s.io/kubernetes/pkg/apis/core/validation"
	"k8s.io/kubernetes/pkg/kubelet/envvars"
	"k8s.io/utils/ptr"
)

// linkServices sets the variables that the kubelet would, for the tenant's API and
// Services. As there, a container's own variables win.
func linkServices(s *podScope) {
	s.host.Spec.EnableServiceLinks = new(false)
	setServiceVariables(s)
}

func setServiceVariables(s *podScope) {
	all := ptr.Deref(s.pod.Spec.EnableServiceLinks, true)
	byName := map[string]*corev1.Service{}
	for _, service := range s.Services {
		isAPI := service.Namespace == metav1.NamespaceDefault && service.Name == "kubernetes"
		if helper.IsServiceIPSet(service) && (isAPI && byName[service.Name] == nil || all && service.Namespace == s.pod.Namespace) {
			byName[service.Name] = service
		}
	}
	var links []corev1.EnvVar
	for _, name := range sets.List(sets.KeySet(byName)) {
		links = append(links, envvars.FromServices([]*corev1.Service{byName[name]})...)
	}
	eachContainer(&s.host.Spec, func(container *corev1.Container) {
		own := sets.New[string]()
		for _, env := range container.Env {
			own.Insert(env.Name)
		}
		for _, source := range container.EnvFrom {
			kind, name := envSource(source)
			for _, key := range s.Keys(Reference{kind, *name}) {
				own.Insert(source.Prefix + key)
			}
		}
		unset := slices.DeleteFunc(slices.Clone(links), func(link corev1.EnvVar) bool { return own.Has(link.Name) })
		container.Env = append(unset, container.Env...)
	})
}

// keepHostname gives the pod the hostname that it would have in a cluster of its own.
func keepHostname(s *podScope) {
	spec := &s.host.Spec
	name := cmp.Or(spec.Hostname, s.pod.Name)
	name = strings.TrimRight(name[:min(len(name), validation.DNS1123LabelMaxLength)], "-.")
	spec.Hostname = strings.ReplaceAll(name, ".", "-")
	if ptr.Deref(spec.SetHostnameAsFQDN, false) && spec.Subdomain != "" {
		name += "." + s.domain()
	}
	if name != spec.Hostname && spec.HostnameOverride == nil && !spec.HostNetwork {
		spec.HostnameOverride = &name
	}
	spec.Subdomain, spec.SetHostnameAsFQDN = "", nil // They would name the host's namespace.
}

// useTenantDNS replaces the host's cluster DNS. A pod that asks for the node's
// resolver, or names its own, keeps that.
func useTenantDNS(s *podScope) {
	spec := &s.host.Spec
	if spec.DNSPolicy == corev1.DNSClusterFirst && spec.HostNetwork || spec.DNSPolicy == corev1.DNSDefault || spec.DNSPolicy == corev1.DNSNone {
		return
	}
	own := ptr.Deref(spec.DNSConfig, corev1.PodDNSConfig{})
	config := &corev1.PodDNSConfig{
		Nameservers: join([]string{s.DNS.ClusterIP.String()}, own.Nameservers, corevalidation.MaxDNSNameservers),
		Searches:    join(s.searches(s.pod.Namespace), own.Searches, corevalidation.MaxDNSSearchPaths),
		Options:     own.Options,
	}
	if !slices.ContainsFunc(own.Options, func(option corev1.PodDNSConfigOption) bool { return option.Name == "ndots" }) {
		config.Options = append(config.Options, corev1.PodDNSConfigOption{Name: "ndots", Value: new(ndots)})
	}
	spec.DNSPolicy, spec.DNSConfig = corev1.DNSNone, config
}

// ndots is the kubelet's.
const ndots = "5"

func (t *Tenant) searches(namespace string) []string {
	domain := t.Spec.Network.ClusterDomain
	return []string{namespace + ".svc." + domain, "svc." + domain, domain}
}

// join drops repeats and what is past the limit, as the kubelet does.
func join(first, then []string, limit int) []string {
	for _, item := range then {
		if len(first) < limit && !slices.Contains(first, item) {
			first = append(first, item)
		}
	}
	return first
}
