package syncer

import (
	"context"

	policyv1 "k8s.io/api/policy/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

func (t *Tenant) addBudgets() {
	addCopies(t, t.informers.Policy().V1().PodDisruptionBudgets().Informer(), copies[*policyv1.PodDisruptionBudget]{
		copyOf: func(_ context.Context, budget, _ *policyv1.PodDisruptionBudget) (*policyv1.PodDisruptionBudget, error) {
			if !t.translator().Syncs(v1alpha1.SyncDisruptionBudgets) {
				return nil, nil
			}
			return t.translator().Budget(budget), nil
		},
		update: func(have, want *policyv1.PodDisruptionBudget) { have.Spec = want.Spec },
	})
}
