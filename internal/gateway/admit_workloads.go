package gateway

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/quota"
)

// checkScale bounds a StatefulSet's replicas, which the host's controller manager holds in memory. The webhook
// is registered for no other scale subresource. If the StatefulSet changes after the read, the host calls it again.
func (r *review) checkScale(ctx context.Context, scale *autoscalingv1.Scale) error {
	set := &appsv1.StatefulSet{}
	if err := r.tenant.Live.Get(ctx, client.ObjectKey{Namespace: r.Namespace, Name: r.Request.Name}, set); err != nil {
		return fmt.Errorf("reading StatefulSet %q: %w", r.Request.Name, err)
	}
	return quota.CheckScale(set, scale.Spec.Replicas, before[autoscalingv1.Scale](r).Spec.Replicas, r.Spec.Limits)
}
