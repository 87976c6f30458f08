package tenant

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// rollbackReportPeriod is how long a rollback is reported.
const rollbackReportPeriod = 7 * 24 * time.Hour

// Rollback describes the start of a server on an older copy of its store. Its JSON is a stored format.
type Rollback struct {
	// LastKnown is the time of the newest state that the copy lacks.
	LastKnown time.Time `json:"lastKnown"`
	Detected  time.Time `json:"detected"`
}

// DescribeRollback returns an empty string unless the store has recently gone back in time.
func (r *Reconciler) DescribeRollback() string {
	if r.Clock.Since(r.rollback.Detected) > rollbackReportPeriod {
		return ""
	}
	return fmt.Sprintf("The store has been replaced by an older copy, which lacks writes that were made until %s. Newer volumes and VolumeSnapshots have been recovered from the host.",
		r.rollback.LastKnown.Format(time.RFC3339))
}

// SetRollback must be called before the manager starts.
func (r *Reconciler) SetRollback(rollback Rollback) { r.rollback = rollback }

// reportRollback sets the condition StoreRolledBack on the tenants that existed at the rollback. A Dedicated tenant's pod reports on its own store.
func (s *scope) reportRollback(ctx context.Context) error {
	condition := metav1.Condition{Type: v1alpha1.ConditionStoreRolledBack}
	if s.delegates(s.tenant) {
		reported, err := s.readReport(ctx, s.Client)
		if err != nil {
			return err
		}
		if found := meta.FindStatusCondition(reported.Status.Conditions, condition.Type); found != nil {
			condition = *found
		}
	} else if message := s.DescribeRollback(); message != "" && s.tenant.CreationTimestamp.Time.Before(s.rollback.Detected) {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionTrue, condition.Type, message
		s.recheckIn(rollbackReportPeriod - s.Clock.Since(s.rollback.Detected) + time.Second)
	}
	if condition.Status != "" && s.lastCondition(condition.Type) == nil {
		s.events.Eventf(s.tenant, nil, corev1.EventTypeWarning, condition.Reason, "Reconcile", "%s", condition.Message)
	}
	s.conditions = append(s.conditions, condition)
	return nil
}
