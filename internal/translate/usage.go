package translate

import (
	"slices"

	prometheus "github.com/prometheus/client_model/go"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	metrics "k8s.io/metrics/pkg/apis/metrics/v1beta1"
)

// Usage is what the host measures, cut down to one tenant's pods under their own names.
type Usage struct {
	// Pods and Claims are the tenant's, by their names on the host.
	Pods   map[cache.ObjectName]*corev1.Pod
	Claims map[cache.ObjectName]*corev1.PersistentVolumeClaim
}

func (u Usage) pod(namespace, name string) *corev1.Pod {
	return u.Pods[cache.NewObjectName(namespace, name)]
}

func (u Usage) claim(namespace, name string) *corev1.PersistentVolumeClaim {
	return u.Claims[cache.NewObjectName(namespace, name)]
}

// hasContainer is false for Sublet's init containers, which a Gateway tenant's pod has on the host.
func hasContainer(pod *corev1.Pod, name string) (found bool) {
	eachContainer(&pod.Spec, func(container *corev1.Container) { found = found || container.Name == name })
	return found && !IsHelperContainer(name)
}

// PodMetrics filters what the host's metrics server reports.
func (u Usage) PodMetrics(host []metrics.PodMetrics) (own []metrics.PodMetrics) {
	for _, item := range host {
		if pod := u.pod(item.Namespace, item.Name); pod != nil {
			item.ObjectMeta = metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels, CreationTimestamp: item.CreationTimestamp}
			item.Containers = slices.DeleteFunc(item.Containers, func(container metrics.ContainerMetrics) bool { return !hasContainer(pod, container.Name) })
			own = append(own, item)
		}
	}
	return own
}

// Summary filters a kubelet's /stats/summary.
func (u Usage) Summary(host stats.Summary, node string) stats.Summary {
	own := stats.Summary{Node: stats.NodeStats{NodeName: node}, Pods: []stats.PodStats{}}
	for _, item := range host.Pods {
		pod := u.pod(item.PodRef.Namespace, item.PodRef.Name)
		if pod == nil {
			continue
		}
		item.PodRef = stats.PodReference{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)}
		item.Containers = slices.DeleteFunc(item.Containers, func(container stats.ContainerStats) bool { return !hasContainer(pod, container.Name) })
		item.VolumeStats = slices.DeleteFunc(item.VolumeStats, func(volume stats.VolumeStats) bool { return IsHelperContainer(volume.Name) }) // Each has a volume of its name.
		for _, volume := range item.VolumeStats {
			if ref := volume.PVCRef; ref != nil && u.claim(ref.Namespace, ref.Name) != nil {
				*ref = stats.PVCReference{Namespace: pod.Namespace, Name: u.claim(ref.Namespace, ref.Name).Name}
			}
		}
		own.Pods = append(own.Pods, item)
	}
	return own
}

// Series reports whether one of a kubelet's Prometheus series is the tenant's, and relabels it if so.
func (u Usage) Series(series *prometheus.Metric) bool {
	values := map[string]string{}
	for _, label := range series.GetLabel() {
		values[label.GetName()] = label.GetValue()
	}
	var own map[string]string
	pod, claim := u.pod(values["namespace"], values["pod"]), u.claim(values["namespace"], values["persistentvolumeclaim"])
	switch container := values["container"]; {
	case pod != nil && (container == "" || hasContainer(pod, container)):
		own = map[string]string{"namespace": pod.Namespace, "pod": pod.Name, "pod_uid": string(pod.UID)}
	case claim != nil:
		own = map[string]string{"namespace": claim.Namespace, "persistentvolumeclaim": claim.Name}
	default:
		return false
	}
	for _, label := range series.GetLabel() {
		if value, ok := own[label.GetName()]; ok {
			label.Value = &value
		}
	}
	return true
}
