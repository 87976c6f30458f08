package tenant

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/changes"
)

// maxReportedClaims bounds the condition's message.
const maxReportedClaims = 50

func isLostClaim(object client.Object) bool {
	claim, ok := object.(*corev1.PersistentVolumeClaim)
	return ok && claim.Status.Phase == corev1.ClaimLost
}

// reportLostClaims follows run. It names the claims whose volumes are gone, as after the restore of a deleted tenant.
// A sleeping tenant keeps its last condition, and a Dedicated tenant's pod reports its own.
func (s *scope) reportLostClaims(context.Context) error {
	cluster := s.instance.cluster
	if cluster == nil {
		return nil
	}
	informer := cluster.Informers().Core().V1().PersistentVolumeClaims().Informer()
	if done := cluster.Context().Done(); s.instance.claimsWatchDone != done {
		enqueue := s.instance.door.knock
		_, err := informer.AddEventHandler(changes.Handler(func(before, after client.Object) {
			if isLostClaim(before) != isLostClaim(after) {
				enqueue()
			}
		}))
		if err != nil {
			return fmt.Errorf("watching the tenant's claims: %w", err)
		}
		s.instance.claimsWatchDone = done
	}
	var lost []string
	for _, object := range informer.GetStore().List() {
		if claim := object.(client.Object); isLostClaim(claim) {
			lost = append(lost, cache.MetaObjectToName(claim).String())
		}
	}
	condition := metav1.Condition{Type: v1alpha1.ConditionVolumesAvailable}
	if len(lost) > 0 {
		slices.Sort(lost)
		names := strings.Join(lost[:min(len(lost), maxReportedClaims)], ", ")
		if len(lost) > maxReportedClaims {
			names += fmt.Sprintf(" and %d more", len(lost)-maxReportedClaims)
		}
		condition.Status, condition.Reason = metav1.ConditionFalse, v1alpha1.ReasonClaimsLost
		condition.Message = "The volumes of these claims are not on the host: " + names + ". Restore a snapshot that has their data, or delete the claims."
	}
	s.conditions = append(s.conditions, condition)
	return nil
}
