package translate

import (
	"errors"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// NodeAddress stands for the address of the pod's node in a startup check.
	NodeAddress = "node"
	// StartupDelay is the startup check that waits for a fixed time, where no address proves that the policy applies.
	StartupDelay = "delay"

	// networkHelper names the init container that runs the startup checks, and its volume.
	networkHelper = "sublet-network"
	// startupChecksKey has the checks. A pod reads them from a volume: the admin can open
	// an address while the pod waits, and init containers run again after a node restarts.
	startupChecksKey = "sublet.dev/startup-checks"
	// enforcementGate is the scheduling gate that keeps a Gateway tenant's pod Pending.
	enforcementGate = "sublet.dev/network-policy-enforcement"

	// ListReachableFunction defines the shell function list_reachable, which prints those of its ADDRESS:PORT
	// arguments that accept a connection. nc exits with 1 if it cannot connect; any other failure proves nothing.
	ListReachableFunction = `list_reachable() {
  for target; do
    address=${target%:*}
    [ "$address" = ` + NodeAddress + ` ] && address=$NODE_IP
    { nc -w 1 "$address" "${target##*:}" </dev/null >/dev/null 2>&1; [ $? = 1 ] || echo "$target"; } &
  done
  wait
}
`
	startupScript = ListReachableFunction + `trap 'exit 1' TERM
while checks=$(cat /sublet/checks); do
  case $checks in ` + StartupDelay + `*) [ "$delayed" ] || sleep 3; delayed=true ;; esac
  reachable=$(list_reachable ${checks#` + StartupDelay + `}) || exit 1
  [ "$reachable" ] || exit 0
  [ "$reachable" = "$logged" ] || echo "Waiting for the NetworkPolicy to block" $reachable
  logged=$reachable
  sleep 0.2 || sleep 1
done
exit 1`
)

// NodeAddressVariable is the environment variable that ListReachableFunction needs.
func NodeAddressVariable() corev1.EnvVar {
	return corev1.EnvVar{Name: "NODE_IP", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "status.hostIP"}}}
}

// IsHelperContainer reports whether name is that of an init container that Sublet adds to tenants' pods.
func IsHelperContainer(name string) bool { return name == hostsHelper || name == networkHelper }

// CheckStreamContainer denies a Gateway tenant's exec or attach whose query names the container of the startup checks, which runs before the pod's policy applies.
func CheckStreamContainer(query url.Values) error {
	if slices.Contains(query["container"], networkHelper) {
		return apierrors.NewBadRequest("container " + networkHelper + " is not valid for exec or attach, since it is Sublet's")
	}
	return nil
}

func isNetworkHelper(container corev1.Container) bool { return container.Name == networkHelper }

// addStartupChecks makes the first init container one that exits once the pod's NetworkPolicy applies. It connects only
// to addresses that the policy must block, so it needs no rule in a tenant's own policy, and it does not need the server.
func addStartupChecks(s *podScope) {
	spec := &s.host.Spec
	// A Gateway tenant's pod cannot gain the container after it has waited for the probe, which may find that the host is late.
	needed := len(s.Network.StartupChecks) > 0 || s.Network.PendingMessage != ""
	if !needed || spec.HostNetwork || spec.OS != nil && spec.OS.Name != corev1.Linux || len(spec.Containers) == 0 {
		return
	}
	helper := helperContainer(networkHelper, s.HelperImage, startupScript)
	helper.Env, helper.Resources = []corev1.EnvVar{NodeAddressVariable()}, getHelperResources(spec)
	helper.VolumeMounts = []corev1.VolumeMount{{Name: networkHelper, MountPath: "/sublet", ReadOnly: true}}
	spec.InitContainers = slices.Insert(spec.InitContainers, 0, helper)
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: networkHelper, VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
		Items: []corev1.DownwardAPIVolumeFile{{Path: "checks", FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: annotationPath(startupChecksKey)}}},
	}}})
	s.annotateStartupChecks(s.host)
}

// keepStartupChecks puts the container and the volume of old back at their indexes, since an update can change neither list.
func (s *podScope) keepStartupChecks(old *corev1.Pod) {
	spec := &s.host.Spec
	if index := slices.IndexFunc(old.Spec.InitContainers, isNetworkHelper); index >= 0 {
		spec.InitContainers = slices.Insert(spec.InitContainers, min(index, len(spec.InitContainers)), old.Spec.InitContainers[index])
	}
	if index := slices.IndexFunc(old.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == networkHelper }); index >= 0 {
		spec.Volumes = slices.Insert(spec.Volumes, min(index, len(spec.Volumes)), old.Spec.Volumes[index])
	}
}

func (t *Tenant) annotateStartupChecks(host *corev1.Pod) {
	checks := t.Network.StartupChecks
	if len(checks) == 0 || !slices.ContainsFunc(host.Spec.InitContainers, isNetworkHelper) {
		delete(host.Annotations, startupChecksKey)
		return
	}
	// With no free source port, a connection fails as if it were blocked.
	limitsPorts := host.Spec.SecurityContext != nil && slices.ContainsFunc(host.Spec.SecurityContext.Sysctls, func(sysctl corev1.Sysctl) bool {
		return strings.Contains(sysctl.Name, "ip_local_")
	})
	if limitsPorts && checks[0] != StartupDelay {
		checks = append([]string{StartupDelay}, checks...)
	}
	metav1.SetMetaDataAnnotation(&host.ObjectMeta, startupChecksKey, strings.Join(checks, " "))
}

// IsAwaitingPolicy reports whether host has startup checks that have not passed. The kubelet
// starts ephemeral containers without waiting for init containers, so none may be added until then.
func IsAwaitingPolicy(host *corev1.Pod) bool {
	return slices.ContainsFunc(host.Spec.InitContainers, isNetworkHelper) && !slices.ContainsFunc(host.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.Name == networkHelper && status.State.Terminated != nil && status.State.Terminated.ExitCode == 0
	})
}

// CheckEphemeralContainers denies an update of a Gateway tenant's pod that adds one while old awaits its policy.
func CheckEphemeralContainers(pod, old *corev1.Pod) error {
	if len(pod.Spec.EphemeralContainers) > len(old.Spec.EphemeralContainers) && IsAwaitingPolicy(old) {
		return errors.New("the pod's NetworkPolicy does not apply yet; add the ephemeral container after the pod has started")
	}
	return nil
}

func isEnforcementGate(gate corev1.PodSchedulingGate) bool { return gate.Name == enforcementGate }

func addEnforcementGate(spec *corev1.PodSpec) {
	if !slices.ContainsFunc(spec.SchedulingGates, isEnforcementGate) {
		spec.SchedulingGates = append(spec.SchedulingGates, corev1.PodSchedulingGate{Name: enforcementGate})
	}
}

// explainEnforcementGate replaces the host's generic message about scheduling gates by the cause.
func (t *Tenant) explainEnforcementGate(pod *corev1.Pod) {
	if t.Network.PendingMessage == "" || !slices.ContainsFunc(pod.Spec.SchedulingGates, isEnforcementGate) {
		return
	}
	for index, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonSchedulingGated {
			pod.Status.Conditions[index].Message = t.Network.PendingMessage
		}
	}
}

// RefreshHostPod returns a Gateway tenant's host pod with the labels, startup checks
// and scheduling gate that t.Network and the tenant's policies in around now require.
func (t *Tenant) RefreshHostPod(host *corev1.Pod, around Surroundings) *corev1.Pod {
	host = host.DeepCopy()
	t.labelForPolicies(host.Labels, around)
	t.annotateStartupChecks(host)
	if t.Network.PendingMessage == "" {
		host.Spec.SchedulingGates = slices.DeleteFunc(host.Spec.SchedulingGates, isEnforcementGate)
	}
	return host
}
