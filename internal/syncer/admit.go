package syncer

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/warning"
	podsecurity "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// verdictLife is how long the host's word on one replica stands for the others.
const verdictLife = 5 * time.Second

// Admit implements controlplane.Host.
func (t *Tenant) Admit(ctx context.Context, object runtime.Object, dryRun bool) error {
	ctx = withPace(ctx, t.pace)
	switch object := object.(type) {
	case *corev1.Pod:
		return t.admitPod(ctx, object)
	case *unstructured.Unstructured:
		if kind := t.syncedKind(object.GroupVersionKind().GroupKind()); kind != nil {
			return kind.admit(ctx, object, dryRun)
		}
		return t.admitGatewayAPIObject(ctx, object, dryRun)
	case *corev1.Service:
		return t.admitService(ctx, object)
	case *corev1.PersistentVolumeClaim:
		if t.translator().Syncs(v1alpha1.SyncClaims) && object.Spec.VolumeName == "" && t.classes.storage.allows(ctx, ptr.Deref(object.Spec.StorageClassName, "")) {
			want, err := t.newClaimCopy(object)
			return t.askHost(ctx, object, want, err)
		}
	case *corev1.PersistentVolume:
		return t.setReclaimPolicy(ctx, object, dryRun)
	case *networkingv1.Ingress:
		return t.admitIngress(ctx, object, dryRun)
	}
	return nil
}

// admitWithHostnames reserves the hostnames of host last, so that a denied write reserves none.
func (t *Tenant) admitWithHostnames(ctx context.Context, object, host client.Object, dryRun bool) error {
	hostnames, _ := hostNamesOf(host)
	err := t.warden().ClaimHostNames(ctx, NameClaim{Names: hostnames, DryRun: true})
	if err := t.askHost(ctx, object, host, err); err != nil || dryRun {
		return err
	}
	return t.warden().ClaimHostNames(ctx, NameClaim{Names: hostnames})
}

func warnOfDroppedAnnotations(ctx context.Context, keys []string) {
	if len(keys) > 0 {
		warning.AddWarning(ctx, "", translate.DescribeDroppedAnnotations(keys))
	}
}

func (t *Tenant) checkPodSecurity(pod *corev1.Pod) error {
	level, _ := podsecurity.ParseLevel(string(t.translator().Spec.Isolation.PodSecurity)) // An unknown level parses as the strictest.
	enforced := podsecurity.LevelVersion{Level: level, Version: podsecurity.LatestVersion()}
	if result := policy.AggregateCheckResults(t.podSecurity.EvaluatePod(enforced, &pod.ObjectMeta, &pod.Spec)); !result.Allowed {
		return fmt.Errorf("violates PodSecurity %q, which the host's admin has set for this cluster: %s", enforced, result.ForbiddenDetail())
	}
	return nil
}

func (t *Tenant) admitPod(ctx context.Context, pod *corev1.Pod) error {
	// With ephemeral containers, the pod exists.
	if err := t.checkPodSecurity(pod); err != nil || len(pod.Spec.EphemeralContainers) > 0 {
		return err
	}
	want, err := t.translatePod(ctx, pod)
	if err != nil || pod.GenerateName == "" {
		return t.askHost(ctx, pod, want, err)
	}
	// Replicas differ only in their names. The host still judges each when it is created.
	kind := translate.PodKind(pod)
	if _, accepted := t.verdicts.Get(kind); accepted {
		return nil
	}
	if err = t.askHost(ctx, pod, want, nil); err == nil {
		t.verdicts.Set(kind, nil, verdictLife)
	}
	return err
}

// askHost has the host's admission judge a copy, unless translating it has failed.
// A host that does not answer is no reason to refuse: the object waits for it.
func (t *Tenant) askHost(ctx context.Context, object, want client.Object, err error) error {
	if err != nil {
		return err
	}
	if err := t.host.Client.Create(ctx, want, client.DryRunAll, client.FieldValidation(metav1.FieldValidationStrict)); isRefusal(err) {
		return fmt.Errorf("the host cluster refused it: %s", t.explain(ctx, object, err))
	}
	return nil
}
