package tenant

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	quotacore "k8s.io/kubernetes/pkg/quota/v1/evaluator/core"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// templateKey has a digest of the pod that a StatefulSet was given, since the host adds defaults to it.
const templateKey = "sublet.dev/template"

// delegates reports whether the tenant runs in a pod other than this process.
func (r *Reconciler) delegates(tenant *v1alpha1.Tenant) bool {
	return tenant.Spec.Mode == v1alpha1.ModeDedicated && !r.lone
}

func (s *scope) isDedicated() bool { return s.tenant.Spec.Mode == v1alpha1.ModeDedicated }

// checkDedicated refuses what would have the pod drop stored fields.
func (s *scope) checkDedicated() error {
	wanted, unset := utilversion.ParseMajorMinor(s.tenant.Spec.Dedicated.KubernetesVersion)
	had, unknown := utilversion.ParseMajorMinor(s.tenant.Status.KubernetesVersion)
	switch {
	case !s.isDedicated():
	case unset == nil && unknown == nil && wanted.LessThan(had):
		return &notReady{v1alpha1.ReasonInvalid, fmt.Sprintf("spec.dedicated.kubernetesVersion cannot be lowered from %s.", had)}
	case s.delegates(s.tenant) && s.Address.IsLoopback():
		return &notReady{v1alpha1.ReasonInvalid, "A Dedicated tenant needs a host that runs containers, and the pods of 'sublet up' are simulated."}
	case s.delegates(s.tenant) && cmp.Or(s.tenant.Spec.Dedicated.Image, s.Image) == "":
		return &notReady{v1alpha1.ReasonInvalid, "This server has no image for Dedicated tenants. Set spec.dedicated.image, the chart's dedicatedTenants, or --image of 'sublet serve'."}
	}
	return nil
}

// runPod gives the tenant's pod its orders, and goes by its report.
func (s *scope) runPod(ctx context.Context) error {
	i := s.instance
	if i.asleep = s.asleep; s.asleep {
		i.door.close(true)
	} else if i.door.current() == nil {
		i.door.open(i.pod)
	}
	given, err := s.giveOrders(ctx)
	if err != nil {
		return err
	}
	pod := s.controlPlanePod(ctx, s.tenant)
	reported, err := s.readReport(ctx, s.Client)
	if err != nil {
		return err
	}
	obeyed := pod != nil && reported.Pod == pod.UID && reported.Orders == given
	ready := ptr.Deref(meta.FindStatusCondition(reported.Status.Conditions, v1alpha1.ConditionReady), metav1.Condition{})
	set, err := s.ensureStatefulSet(ctx, obeyed && ready.Reason == v1alpha1.ReasonAsleep)
	switch {
	case err != nil || *set.Spec.Replicas == 0:
		return err
	case pod == nil:
		return &notReady{v1alpha1.ReasonStarting, "Waiting for the host to make its pod. If that lasts, see 'kubectl describe statefulset -n " + set.Namespace + "'."}
	case reported.Pod != pod.UID || !podutil.IsPodReady(pod) || pod.Annotations[templateKey] != set.Spec.Template.Annotations[templateKey]:
		return &notReady{v1alpha1.ReasonStarting, fmt.Sprintf("Waiting for its pod %s/%s: %s", pod.Namespace, pod.Name, cmp.Or(WhyNotReady(pod), "it is starting."))}
	case !obeyed:
		return errUnreported
	case ready.Status != metav1.ConditionTrue:
		return &notReady{ready.Reason, ready.Message}
	}
	s.usage, s.version = reported.Status.Quota, reported.Status.KubernetesVersion
	volumesAvailable := meta.FindStatusCondition(reported.Status.Conditions, v1alpha1.ConditionVolumesAvailable)
	s.conditions = append(s.conditions, ptr.Deref(volumesAvailable, metav1.Condition{Type: v1alpha1.ConditionVolumesAvailable}))
	return s.takeBackClaims(ctx)
}

// readyPodForData starts the pod of a tenant that stands still, since its store is there.
func (s *scope) readyPodForData(ctx context.Context) error {
	s.stop(s.tenant.Name)
	if err := s.ensureNamespace(ctx); err != nil {
		return err
	}
	if _, err := s.giveOrders(ctx); err != nil {
		return err
	}
	_, err := s.ensureStatefulSet(ctx, false)
	return err
}

// ensureStatefulSet takes the pod away once it has taken a sleeping tenant's pods off the host, unless its store would go too or is being read.
func (s *scope) ensureStatefulSet(ctx context.Context, suspended bool) (*appsv1.StatefulSet, error) {
	settings := s.names()
	template := settings.ControlPlanePod(s.Image)
	for _, name := range s.PullSecrets {
		if err := s.copyPullSecret(ctx, name); err != nil {
			return nil, err
		}
		template.Spec.ImagePullSecrets = append(template.Spec.ImagePullSecrets, corev1.LocalObjectReference{Name: pullSecretName(name)})
	}
	encoded, err := json.Marshal(template)
	if err := cmp.Or(err, s.ensureControlPlaneParts(ctx, settings)); err != nil {
		return nil, err
	}
	template.Annotations = map[string]string{templateKey: fmt.Sprintf("%.8x", sha256.Sum256(encoded))}
	needed := !s.asleep || settings.Spec.Dedicated.Storage.Ephemeral || s.isHeld()
	return ensure(ctx, s, &appsv1.StatefulSet{ObjectMeta: s.named(translate.ControlPlaneName)}, func(set *appsv1.StatefulSet) error {
		if set.Spec.Template.Annotations[templateKey] != template.Annotations[templateKey] {
			set.Spec.Template = template
		}
		// With the default policy, a pod that never turns ready would block the change that mends it.
		set.Spec.PodManagementPolicy, set.Spec.ServiceName = appsv1.ParallelPodManagement, v1alpha1.APIService
		set.Spec.Selector = &metav1.LabelSelector{MatchLabels: translate.ControlPlaneLabels()}
		if needed || !suspended && ptr.Deref(set.Spec.Replicas, 1) > 0 {
			set.Spec.Replicas = new(int32(1))
		} else {
			set.Spec.Replicas = new(int32(0))
		}
		return nil
	})
}

func pullSecretName(name string) string { return "sublet-pull-" + name + "-image" }

// copyPullSecret is for the server's image. No name of a tenant's is translated to the copy's.
func (s *scope) copyPullSecret(ctx context.Context, name string) error {
	source := &corev1.Secret{}
	if err := s.Live.Get(ctx, client.ObjectKey{Namespace: v1alpha1.SystemNamespace, Name: name}, source); err != nil {
		return fmt.Errorf("reading the image's pull Secret: %w", err)
	}
	_, err := ensure(ctx, s, &corev1.Secret{ObjectMeta: s.named(pullSecretName(name))}, func(secret *corev1.Secret) error {
		secret.Type, secret.Data = source.Type, source.Data
		return nil
	})
	return err
}

func (s *scope) ensureControlPlaneParts(ctx context.Context, settings *translate.Tenant) error {
	group, ctx := errgroup.WithContext(ctx)
	named := s.named(translate.ControlPlaneName)
	group.Go(func() error {
		_, err := ensure(ctx, s, &networkingv1.NetworkPolicy{ObjectMeta: named}, func(policy *networkingv1.NetworkPolicy) error {
			policy.Spec = s.buildControlPlanePolicy()
			return nil
		})
		return err
	})
	if want := settings.ControlPlaneClaim(); !settings.Spec.Dedicated.Storage.Ephemeral {
		group.Go(func() error {
			_, err := ensure(ctx, s, &corev1.PersistentVolumeClaim{ObjectMeta: named}, func(claim *corev1.PersistentVolumeClaim) error {
				if claim.UID == "" {
					claim.Spec = want
				} else if claim.Status.Phase == corev1.ClaimBound && want.Resources.Requests.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) > 0 {
					claim.Spec.Resources = want.Resources
				}
				return nil
			})
			return err
		})
	}
	return group.Wait()
}

// controlPlaneShare is what the tenant's own pod takes of a quota on its host namespace.
func (s *scope) controlPlaneShare() corev1.ResourceList {
	settings := s.names()
	pod := settings.ControlPlanePod(s.Image)
	share, _ := quotacore.PodUsageFunc(&corev1.Pod{Spec: pod.Spec}, clock.RealClock{}) // It fails only on another type.
	if claim := settings.ControlPlaneClaim(); !settings.Spec.Dedicated.Storage.Ephemeral {
		one := resource.MustParse("1")
		own := corev1.ResourceList{corev1.ResourcePersistentVolumeClaims: one, "count/persistentvolumeclaims": one, corev1.ResourceRequestsStorage: *claim.Resources.Requests.Storage()}
		maps.Copy(share, own)
		// The host may give it any class.
		for key := range settings.Spec.Quota {
			if _, name, ofClass := strings.Cut(string(key), ".storageclass.storage.k8s.io/"); ofClass {
				share[key] = own[corev1.ResourceName(name)]
			}
		}
	}
	return share
}

// controlPlanePod returns nil for one that is on its way out.
func (r *Reconciler) controlPlanePod(ctx context.Context, tenant *v1alpha1.Tenant) *corev1.Pod {
	pod := &corev1.Pod{}
	if r.Client.Get(ctx, client.ObjectKey{Namespace: tenant.HostNamespaceName(), Name: translate.ControlPlaneName + "-0"}, pod) != nil || pod.DeletionTimestamp != nil {
		return nil
	}
	return pod
}

// WhyNotReady is what the host says of a pod, if anything.
func WhyNotReady(pod *corev1.Pod) (why string) {
	for _, container := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if ended := cmp.Or(container.State.Terminated, container.LastTerminationState.Terminated); ended != nil {
			why = ended.Reason + " " + ended.Message
		} else if waiting := container.State.Waiting; waiting != nil {
			why = strings.TrimSpace(waiting.Reason + " " + waiting.Message)
		}
	}
	for _, condition := range pod.Status.Conditions {
		why = cmp.Or(why, condition.Message)
	}
	return why
}
