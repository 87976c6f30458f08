package syncer

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

func (t *Tenant) addSharedLoadBalancers(api *hostAPI) {
	type claim = v1alpha1.SharedLoadBalancer
	informer := api.add("sharedloadbalancers."+v1alpha1.GroupVersion().Group, &claim{}, func() client.ObjectList { return &v1alpha1.SharedLoadBalancerList{} }, nil)
	addCopies(t, informer, copies[*claim]{
		copyOf: func(_ context.Context, own, _ *claim) (*claim, error) {
			return t.translator().SharedLoadBalancer(own), nil
		},
		update: func(have, want *claim) {
			want.Spec.Pool = have.Spec.Pool // A claim never moves.
			have.Spec = want.Spec
		},
		pull: func(ctx context.Context, own, host *claim) error {
			return pullStatus(ctx, api, own, func(c *claim) *v1alpha1.SharedLoadBalancerStatus { return &c.Status }, translate.SharedLoadBalancerStatus(own, host))
		},
	})
}
