package syncer

import (
	"context"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

func (t *Tenant) addNetworkPolicies() {
	informer := t.informers.Networking().V1().NetworkPolicies().Informer()
	addCopies(t, informer, copies[*networkingv1.NetworkPolicy]{
		copyOf: func(_ context.Context, policy, _ *networkingv1.NetworkPolicy) (*networkingv1.NetworkPolicy, error) {
			if !t.translator().Syncs(v1alpha1.SyncNetworkPolicies) {
				return nil, nil
			}
			return t.translator().NetworkPolicy(policy, t.namespaceLabels(metav1.NamespaceSystem)), nil
		},
		update: func(have, want *networkingv1.NetworkPolicy) { have.Spec = want.Spec },
	})
	t.watch(informer, func(before, after client.Object) { t.relabelPods(either(after, before).GetNamespace()) })
}

// listPolicies returns the tenant's policies in namespace that reach the host.
func (t *Tenant) listPolicies(namespace string) (synced []networkingv1.NetworkPolicy) {
	if !t.translator().Syncs(v1alpha1.SyncNetworkPolicies) {
		return nil
	}
	policies, _ := t.informers.Networking().V1().NetworkPolicies().Lister().NetworkPolicies(namespace).List(labels.Everything())
	for _, policy := range policies {
		synced = append(synced, *policy)
	}
	return synced
}
