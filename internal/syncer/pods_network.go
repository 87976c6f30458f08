package syncer

import (
	"context"
	"net/netip"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// reasonIsolationPending is that of a pod that waits for the host to be shown to enforce NetworkPolicies.
const reasonIsolationPending = "NetworkPolicyNotEnforced"

// resyncNetwork syncs the objects that depend on a field in which old differs from the current settings.
func (t *Tenant) resyncNetwork(old translate.HostNetwork) {
	settings := t.translator()
	if settings.IsGateway() || old.Equal(settings.Network) {
		return
	}
	for _, policy := range t.listPolicies(metav1.NamespaceAll) {
		for _, mirror := range t.mirrors[reflect.TypeOf(&policy)] {
			t.queue.add(mirror, cache.MetaObjectToName(&policy))
		}
	}
	if now := settings.Network; old.RestrictIngress != now.RestrictIngress || old.PendingMessage != now.PendingMessage || !slices.Equal(old.StartupChecks, now.StartupChecks) {
		t.relabelPods(metav1.NamespaceAll)
	}
}

// IsForeignPod reports whether the host records address for a pod of a tenant other than tenantName, and for none of its own.
func (s *Syncer) IsForeignPod(ctx context.Context, tenantName string, address netip.Addr) bool {
	pods := &corev1.PodList{}
	if err := s.host.Client.List(ctx, pods, client.MatchingFields{podIPIndex: address.String()}, client.UnsafeDisableDeepCopy); err != nil {
		return true
	}
	return len(pods.Items) > 0 && !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Labels[v1alpha1.TenantLabel] == tenantName })
}
