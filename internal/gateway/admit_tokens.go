package gateway

import (
	"errors"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// checkAudiences denies a tenant's TokenRequest for a token that the host or another tenant could accept.
func (r *review) checkAudiences(request *authenticationv1.TokenRequest) error {
	if len(request.Spec.Audiences) == 0 {
		return errors.New("spec.audiences is empty, so the token would be valid at the host")
	}
	for _, audience := range request.Spec.Audiences {
		if !strings.HasPrefix(audience, r.View.HostAudience("")) {
			return fmt.Errorf("spec.audiences has %q, which is not an audience of tenant %q", audience, r.Tenant.Name)
		}
	}
	return nil
}
