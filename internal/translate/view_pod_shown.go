package translate

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/kubelet/envvars"
	"k8s.io/utils/ptr"
)

// ShownPod takes out of a pod what HostPod has put in. It changes no pod that has none of that.
func (t *Tenant) ShownPod(host *corev1.Pod) *corev1.Pod {
	pod := host.DeepCopy()
	for _, marks := range []map[string]string{pod.Labels, pod.Annotations} {
		maps.DeleteFunc(marks, func(key, _ string) bool { return IsSublets(key) })
	}
	spec := &pod.Spec
	renameAudiences(spec, t.View.Audience)
	renameTerms(spec, t.View.Namespace, t.View.Selector)
	t.removeDNS(spec, t.View.Namespace(pod.Namespace))
	removeHelpers(pod)
	t.explainEnforcementGate(pod)
	eachFieldRef(spec, func(selector *corev1.ObjectFieldSelector) {
		for _, path := range viewedFields() {
			if selector.FieldPath == annotationPath(hostLabelKey(downwardPrefix, path)) {
				selector.FieldPath = path
			}
		}
	})
	links := envvars.FromServices([]*corev1.Service{t.apiService()})
	eachContainer(spec, func(container *corev1.Container) {
		container.Env = slices.DeleteFunc(container.Env, func(env corev1.EnvVar) bool { return slices.Contains(links, env) })
	})
	return pod
}

func (t *Tenant) removeDNS(spec *corev1.PodSpec, namespace string) {
	config, searches := spec.DNSConfig, t.searches(namespace)
	if config == nil || len(config.Nameservers) == 0 || config.Nameservers[0] != t.DNS.ClusterIP.String() ||
		!slices.Equal(config.Searches[:min(len(config.Searches), len(searches))], searches) {
		return
	}
	config.Nameservers, config.Searches = config.Nameservers[1:], config.Searches[len(searches):]
	config.Options = slices.DeleteFunc(config.Options, func(option corev1.PodDNSConfigOption) bool {
		return option.Name == "ndots" && ptr.Deref(option.Value, "") == ndots
	})
	if config.Size() == 0 {
		spec.DNSConfig = nil
	}
	if spec.DNSPolicy == corev1.DNSNone && spec.HostNetwork {
		spec.DNSPolicy = corev1.DNSClusterFirstWithHostNet
	} else if spec.DNSPolicy == corev1.DNSNone {
		spec.DNSPolicy = corev1.DNSClusterFirst
	}
}

func isHostsHelper(container corev1.Container) bool { return container.Name == hostsHelper }

func removeHelpers(pod *corev1.Pod) {
	spec := &pod.Spec
	spec.InitContainers = slices.DeleteFunc(spec.InitContainers, func(container corev1.Container) bool { return IsHelperContainer(container.Name) })
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(volume corev1.Volume) bool { return IsHelperContainer(volume.Name) })
	eachContainer(spec, func(container *corev1.Container) {
		container.VolumeMounts = slices.DeleteFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.Name == hostsHelper })
	})
	keepContainers(&pod.Status, func(name string) bool { return !IsHelperContainer(name) })
}
