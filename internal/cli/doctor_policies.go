package cli

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/internal/translate"
)

// reachScript tries the host's own API. A pod may start before its policy holds, so it goes on for a while if the result is not yet as hoped.
const reachScript = `for try in $(seq 15); do
  nc -w 2 "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" </dev/null && result=open || result=closed
  [ $result = "$1" ] && break
  sleep 1
done
printf $result >/dev/termination-log`

// checkPolicies is for a host with no server. It runs a pod with no policy and one with a closed one, in a namespace that it removes.
func (d *doctor) checkPolicies(ctx context.Context, image string) error {
	namespace, err := d.core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "sublet-doctor-"}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	defer func() {
		_ = d.core.Namespaces().Delete(context.WithoutCancel(ctx), namespace.Name, metav1.DeleteOptions{})
	}()
	_, err = d.clientset.NetworkingV1().NetworkPolicies(namespace.Name).Create(ctx, &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: "closed"},
		Spec:       networkingv1.NetworkPolicySpec{PodSelector: metav1.LabelSelector{MatchLabels: map[string]string{"hope": "closed"}}, PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress}},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for _, hope := range []string{"open", "closed"} {
		switch result, err := d.tryPod(ctx, namespace.Name, image, hope); {
		case err != nil:
			return doubt{advise(err, "check that nodes can pull "+image+", or pass --helper-image")}
		case result != hope && hope == "open":
			return doubt{errors.New("a pod with no policy did not reach the host's API, so this cannot tell")}
		case result != hope:
			return errors.New("a pod got past its policy, so tenants would reach each other; install a network plugin that enforces NetworkPolicies")
		}
	}
	return nil
}

func (d *doctor) tryPod(ctx context.Context, namespace, image, hope string) (result string, _ error) {
	pods, state := d.core.Pods(namespace), "it was not admitted"
	err := wait.PollUntilContextTimeout(ctx, 300*time.Millisecond, 90*time.Second, true, func(ctx context.Context) (bool, error) {
		pod, err := pods.Get(ctx, hope, metav1.GetOptions{})
		if apierrors.IsNotFound(err) { // A new namespace may not have its ServiceAccount yet.
			pod, err = pods.Create(ctx, translate.HelperPod(metav1.ObjectMeta{Name: hope, Labels: map[string]string{"hope": hope}}, image, reachScript, hope), metav1.CreateOptions{})
		}
		if err != nil {
			state = err.Error()
			return false, nil //nolint:nilerr // It is tried again.
		}
		if state = whyNotReady(pod); podutil.IsPodTerminal(pod) && len(pod.Status.ContainerStatuses) > 0 {
			result = ptr.Deref(pod.Status.ContainerStatuses[0].State.Terminated, corev1.ContainerStateTerminated{}).Message
		}
		return podutil.IsPodTerminal(pod), nil
	})
	if err != nil {
		return "", errors.New("the test's pod did not run: " + state)
	}
	return result, nil
}
