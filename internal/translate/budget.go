package translate

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Budget makes draining a host node respect a tenant's budget. Host copies have no
// controller to count replicas from, so it holds the number that the tenant's has worked out.
func (t *Tenant) Budget(budget *policyv1.PodDisruptionBudget) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{ObjectMeta: t.Meta(budget), Spec: policyv1.PodDisruptionBudgetSpec{
		Selector:                   podsIn(budget.Spec.Selector, budget.Namespace),
		MinAvailable:               new(intstr.FromInt32(budget.Status.DesiredHealthy)),
		UnhealthyPodEvictionPolicy: budget.Spec.UnhealthyPodEvictionPolicy,
	}}
}
