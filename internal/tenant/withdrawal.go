package tenant

import (
	"context"
	"errors"
)

// withdrawRevokedGrants covers the host objects that the tenant's syncer does not: all of them while
// the tenant sleeps, and its Gateways and routes once it has no Gateway class. It follows the phase run.
func (s *scope) withdrawRevokedGrants(ctx context.Context) error {
	switch {
	case s.asleep:
		return errors.Join(s.Syncer.WithdrawWhileAsleep(ctx, s.settings()), s.takeBackClaims(ctx))
	case len(s.tenant.Spec.Classes.Gateway) == 0:
		return s.Syncer.WithdrawGateways(ctx, s.settings())
	}
	return nil
}
