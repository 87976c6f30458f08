package gateway

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"gopkg.in/go-jose/go-jose.v2/jwt"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	saname "k8s.io/apiserver/pkg/authentication/serviceaccount"
	tokencache "k8s.io/apiserver/pkg/authentication/token/cache"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// tokenMemory is how long the host's word on a token stands, as in kube-apiserver.
const tokenMemory = 10 * time.Second

func (t *Tenant) newTokens() authenticator.Token {
	return tokencache.New(authenticator.TokenFunc(t.reviewToken), false, tokenMemory, 0)
}

// AuthenticateToken implements controlplane.Elsewhere. A stranger's token costs the host nothing.
func (t *Tenant) AuthenticateToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(token)
	ours := func(audience string) bool { return strings.HasPrefix(audience, t.state.Load().View.HostAudience("")) }
	if err == nil && parsed.UnsafeClaimsWithoutVerification(&claims) == nil && slices.ContainsFunc(claims.Audience, ours) {
		return t.tokens().AuthenticateToken(ctx, token)
	}
	return nil, false, nil
}

func (t *Tenant) reviewToken(ctx context.Context, token string) (*authenticator.Response, bool, error) {
	s, review := t.state.Load(), &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	wanted, _ := authenticator.AudiencesFrom(ctx)
	if len(wanted) == 0 || wanted.Has(v1alpha1.Audience) { // A pod's token names no audience.
		wanted = append(authenticator.Audiences{"", v1alpha1.Audience}, wanted...)
	}
	for _, audience := range wanted {
		review.Spec.Audiences = append(review.Spec.Audiences, s.View.HostAudience(audience))
	}
	if err := t.Live.Create(ctx, review); err != nil {
		return nil, false, errUnreachable()
	}
	host := review.Status.User
	hostNamespace, name, err := saname.SplitUsername(host.Username)
	namespace := s.View.Namespace(hostNamespace)
	if known := err == nil && review.Status.Authenticated && namespace != hostNamespace && s.has(namespace); !known {
		return nil, false, nil
	}
	who := &user.DefaultInfo{Name: saname.MakeUsername(namespace, name), UID: host.UID, Groups: saname.MakeGroupNames(namespace), Extra: map[string][]string{}}
	for key, values := range host.Extra {
		who.Extra[key] = values
	}
	response := &authenticator.Response{User: who}
	for _, audience := range review.Status.Audiences {
		response.Audiences = append(response.Audiences, cmp.Or(s.View.Audience(audience), v1alpha1.Audience))
	}
	response.Audiences = slices.Compact(response.Audiences)
	return response, true, nil
}
