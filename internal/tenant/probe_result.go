package tenant

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// The ConfigMap that keeps the last probeResult through a restart.
const probeResultName, probeResultKey = "sublet-network-probe", "result.json"

// probeResult is what a completed probe has shown. Its JSON is a stored format.
type probeResult struct {
	Enforced bool `json:"enforced"`
	// Late says that a pod has connected before its policy applied. That depends on timing, so a later probe does not clear it.
	Late bool `json:"late,omitempty"`
	// BlockedTargets are the startup checks that a pod reached without a policy, and did not reach with one.
	BlockedTargets []string `json:"blockedTargets,omitempty"`
}

// probeSite is where the probe's pods run, and where its result is stored.
type probeSite struct {
	namespace string
	// labels are those of the result's ConfigMap.
	labels       labels.Set
	nodeSelector map[string]string
	tolerations  []corev1.Toleration
}

func (r *Reconciler) getProbeSite() *probeSite {
	if site := r.perimeter.probeSite.Load(); site != nil {
		return site
	}
	return &probeSite{namespace: v1alpha1.SystemNamespace}
}

func (p *probeResult) toCondition() metav1.Condition {
	condition := metav1.Condition{Type: v1alpha1.ConditionNetworkIsolated, Status: metav1.ConditionTrue, Reason: "Enforced", Message: "The host enforces NetworkPolicies."}
	switch {
	case !p.Enforced:
		condition.Status, condition.Reason = metav1.ConditionFalse, "NotEnforced"
		condition.Message = "The host ignores NetworkPolicies, so isolated tenants' new pods stay Pending, and their running pods can reach all others. Install a network plugin that enforces them."
	case p.Late:
		condition.Message = "The host enforces NetworkPolicies, but applies them late, after a pod has started. Each new pod waits for its policy in the init container sublet-network."
	}
	return condition
}

// readProbeResult returns the zero value if no valid result is stored.
func (r *Reconciler) readProbeResult(ctx context.Context) (result probeResult, _ error) {
	key, stored := client.ObjectKey{Namespace: r.getProbeSite().namespace, Name: probeResultName}, &corev1.ConfigMap{}
	if err := r.Live.Get(ctx, key, stored); client.IgnoreNotFound(err) != nil {
		return result, fmt.Errorf("reading the ConfigMap %s: %w", key, err)
	}
	if json.Unmarshal([]byte(stored.Data[probeResultKey]), &result) != nil {
		result = probeResult{} // The next probe replaces it.
	}
	return result, nil
}

func (r *Reconciler) writeProbeResult(ctx context.Context, result probeResult) error {
	site := r.getProbeSite()
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: site.namespace, Name: probeResultName, Labels: site.labels}}
	_, err := controllerutil.CreateOrUpdate(ctx, r.Live, stored, func() error {
		encoded, err := json.Marshal(result)
		stored.Data = map[string]string{probeResultKey: string(encoded)}
		return err
	})
	return err
}
