package translate

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// ControlPlaneName names a Dedicated tenant's StatefulSet, and all that goes with it. It is a stored format.
const ControlPlaneName = "sublet-control-plane"

// The ports of a control plane's pod, beside v1alpha1.ServerPort.
const (
	OwnAPIPort     = 6443
	OwnDNSPort     = 1053
	OwnMetricsPort = 8080
)

const storeSize = "5Gi"

// ControlPlaneLabels select a Dedicated tenant's control plane in its host namespace. No copy can have them.
func ControlPlaneLabels() labels.Set { return labels.Set{v1alpha1.ComponentLabel: "control-plane"} }

// IsControlPlane reports whether a host pod is one.
func IsControlPlane(pod metav1.Object) bool {
	return pod.GetLabels()[v1alpha1.ComponentLabel] == ControlPlaneLabels()[v1alpha1.ComponentLabel]
}

// ControlPlanePod runs a Dedicated tenant from an image, unless it names its own. It meets the restricted Pod Security level.
func (t *Tenant) ControlPlanePod(image string) corev1.PodTemplateSpec {
	const user = 65532
	dedicated := t.Spec.Dedicated
	resources := corev1.ResourceRequirements{
		Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("128Mi")},
		Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("2Gi")},
	}
	maps.Copy(resources.Requests, dedicated.Resources.Requests)
	maps.Copy(resources.Limits, dedicated.Resources.Limits)
	// A default gives way to what the admin has set.
	for name, request := range resources.Requests {
		if limit, ok := resources.Limits[name]; ok && limit.Cmp(request) < 0 {
			if _, isSet := dedicated.Resources.Limits[name]; isSet {
				resources.Requests[name] = limit
			} else {
				resources.Limits[name] = request
			}
		}
	}
	data := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: ControlPlaneName}}
	if dedicated.Storage.Ephemeral {
		data = corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	}
	field := func(name, path string) corev1.EnvVar {
		return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: path}}}
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(t.Marks(), ControlPlaneLabels())},
		Spec: corev1.PodSpec{
			ServiceAccountName: ControlPlaneName, EnableServiceLinks: new(false),
			DNSPolicy:    corev1.DNSDefault, // The host's DNS would answer the tenant's queries with the host's Services.
			NodeSelector: labels.Merge(labels.Set{corev1.LabelOSStable: "linux"}, t.Spec.Placement.NodeSelector), Tolerations: t.Spec.Placement.Tolerations,
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(int64(user)), RunAsGroup: new(int64(user)), FSGroup: new(int64(user)),
				FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Volumes: []corev1.Volume{{Name: "data", VolumeSource: data}},
			Containers: []corev1.Container{{
				Name: "sublet", Image: cmp.Or(dedicated.Image, image), Resources: resources,
				Args: []string{"serve", "dedicated", "--dir=/data", "--advertise-address=$(POD_IP)", "--namespace=$(POD_NAMESPACE)", "--pod-uid=$(POD_UID)"},
				Env:  []corev1.EnvVar{field("POD_IP", "status.podIP"), field("POD_NAMESPACE", "metadata.namespace"), field("POD_UID", "metadata.uid")},
				LivenessProbe: &corev1.Probe{
					ProbeHandler:   corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/livez", Port: intstr.FromInt32(OwnMetricsPort)}},
					TimeoutSeconds: 10, FailureThreshold: 6,
				},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
				VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
			}},
		},
	}
}

// ControlPlaneClaim is for the volume of that pod's store.
func (t *Tenant) ControlPlaneClaim() corev1.PersistentVolumeClaimSpec {
	storage := t.Spec.Dedicated.Storage
	claim := corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: ptr.Deref(storage.Size, resource.MustParse(storeSize))}},
	}
	if storage.ClassName != "" {
		claim.StorageClassName = &storage.ClassName
	}
	return claim
}

// ControlPlanePolicy keeps that pod out of reach of the policies that are meant for the tenant's pods.
// Its TLS ports authenticate every caller. DNS and metrics do not, so other tenants' pods must not reach them.
func (t *Tenant) ControlPlanePolicy() networkingv1.NetworkPolicySpec {
	tlsPorts := []networkingv1.NetworkPolicyPort{
		{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(OwnAPIPort))},
		{Protocol: new(corev1.ProtocolTCP), Port: new(intstr.FromInt32(v1alpha1.ServerPort))},
	}
	return networkingv1.NetworkPolicySpec{
		PodSelector: metav1.LabelSelector{MatchLabels: ControlPlaneLabels()},
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
		Ingress:     []networkingv1.NetworkPolicyIngressRule{{Ports: tlsPorts}, {From: t.restrictSources(nil)}},
		Egress:      []networkingv1.NetworkPolicyEgressRule{{}},
	}
}
