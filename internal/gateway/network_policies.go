package gateway

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/translate"
)

// listPolicies returns the tenant's own policies in a host namespace. They are the cache's, and must not be changed.
func (g *Gateway) listPolicies(ctx context.Context, namespace string) ([]networkingv1.NetworkPolicy, error) {
	all := &networkingv1.NetworkPolicyList{}
	err := g.Client.List(ctx, all, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)
	return slices.DeleteFunc(all.Items, func(policy networkingv1.NetworkPolicy) bool { return translate.IsDefaultPolicy(policy.Name) }), err
}

// reconcileNetwork brings the policies and pods of a host namespace in line with the host's pod network and with each other.
// Admission has done that for each write, but under the settings and the policies of that time.
func (t *Tenant) reconcileNetwork(ctx context.Context, namespace string) error {
	settings, pods := t.state.Load(), &corev1.PodList{}
	if !slices.Contains(settings.walled, settings.View.Namespace(namespace)) {
		return nil // A label must not subject a pod to default policies that are incomplete.
	}
	policies, err := t.listPolicies(ctx, namespace)
	if err := errors.Join(err, t.Client.List(ctx, pods, client.InNamespace(namespace), client.UnsafeDisableDeepCopy)); err != nil {
		return err
	}
	for _, policy := range policies {
		if updated := settings.HostPolicy(&policy, &policy); !equality.Semantic.DeepEqual(updated, &policy) {
			err = errors.Join(err, client.IgnoreNotFound(t.Client.Update(ctx, updated)))
		}
	}
	for _, pod := range pods.Items {
		if updated := settings.RefreshHostPod(&pod, translate.Surroundings{}.WithPolicies(&pod, policies)); !equality.Semantic.DeepEqual(updated, &pod) {
			err = errors.Join(err, client.IgnoreNotFound(t.Client.Patch(ctx, updated, client.StrategicMergeFrom(&pod))))
		}
	}
	return err
}
