package translate

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

const (
	hostsHelper = "sublet-hosts"
	// hostsScript copies /etc/hosts, with its argument as the domain of the pod's own line.
	hostsScript = `awk -v short="$(hostname)" -v domain="$1" -v OFS='\t' '$NF == short && !done++ { $0 = $1 OFS short "." domain OFS short } { print }' /etc/hosts > /sublet/hosts`
)

// addFullName puts a pod's full name into /etc/hosts, where "hostname -f" looks. The
// kubelet would write the host's namespace there, and only a running container
// knows the pod's address.
func addFullName(s *podScope) {
	spec := &s.host.Spec
	if s.pod.Spec.Subdomain == "" || spec.HostNetwork || spec.HostnameOverride != nil || spec.OS != nil && spec.OS.Name != corev1.Linux || len(spec.Containers) == 0 {
		return
	}
	for _, containers := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i, container := range containers {
			if !slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return path.Clean(mount.MountPath) == "/etc/hosts" }) {
				containers[i].VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: hostsHelper, MountPath: "/etc/hosts", SubPath: "hosts"})
			}
		}
	}
	helper := helperContainer(hostsHelper, s.HelperImage, hostsScript, s.domain())
	helper.VolumeMounts = []corev1.VolumeMount{{Name: hostsHelper, MountPath: "/sublet"}}
	helper.Resources = getHelperResources(spec)
	spec.InitContainers = slices.Insert(spec.InitContainers, 0, helper)
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: hostsHelper, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
}

// getHelperResources returns those of the pod's first container, so that an init container meets a quota and adds nothing to it.
func getHelperResources(spec *corev1.PodSpec) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: basic(spec.Containers[0].Resources.Requests), Limits: basic(spec.Containers[0].Resources.Limits)}
}

func (s *podScope) domain() string {
	return s.pod.Spec.Subdomain + "." + s.pod.Namespace + ".svc." + s.Spec.Network.ClusterDomain
}

func basic(resources corev1.ResourceList) corev1.ResourceList {
	kept := corev1.ResourceList{}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if quantity, ok := resources[name]; ok {
			kept[name] = quantity
		}
	}
	return kept
}
