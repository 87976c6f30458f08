package controlplane

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	requestunion "k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// companyPrefix starts the names and groups that the company's issuer gives, so that none is one of Kubernetes' own.
const companyPrefix = "oidc:"

// Issuer is the company's OpenID provider.
type Issuer struct {
	URL, ClientID              string
	UsernameClaim, GroupsClaim string
	// CAFile, if set, has the authorities to trust in place of the system's.
	CAFile string
}

// NewCompany knows an issuer's tokens, for all tenants. It returns before the issuer has answered.
func NewCompany(ctx context.Context, issuer Issuer) (authenticator.Token, error) {
	var authorities oidc.CAContentProvider
	if issuer.CAFile != "" {
		var err error
		if authorities, err = dynamiccertificates.NewDynamicCAContentFromFile("oidc", issuer.CAFile); err != nil {
			return nil, fmt.Errorf("the OIDC issuer's authority: %w", err)
		}
	}
	tokens, err := oidc.New(ctx, oidc.Options{CAContentProvider: authorities, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms(), JWTAuthenticator: apiserver.JWTAuthenticator{
		Issuer: apiserver.Issuer{URL: issuer.URL, Audiences: []string{issuer.ClientID}},
		ClaimMappings: apiserver.ClaimMappings{
			Username: apiserver.PrefixedClaimOrExpression{Claim: issuer.UsernameClaim, Prefix: new(companyPrefix)},
			Groups:   apiserver.PrefixedClaimOrExpression{Claim: issuer.GroupsClaim, Prefix: new(companyPrefix)},
		},
	}})
	if err != nil {
		return nil, fmt.Errorf("the OIDC issuer's settings: %w", err)
	}
	return authenticator.WrapAudienceAgnosticToken(authenticator.Audiences{v1alpha1.Audience}, tokens), nil
}

// withCompany also takes the issuer's tokens while the Tenant trusts it. Its owners are admins, whatever its RBAC says.
func (e *entrance) withCompany(company authenticator.Token, own authenticator.Request) authenticator.Request {
	if company == nil {
		return own
	}
	tokens := authenticator.TokenFunc(func(ctx context.Context, token string) (*authenticator.Response, bool, error) {
		access := e.spec.Load().Access
		if !access.OIDC {
			return nil, false, nil
		}
		response, ok, err := company.AuthenticateToken(ctx, token)
		if !ok {
			return nil, false, err
		}
		who := &user.DefaultInfo{Name: response.User.GetName(), Groups: append(response.User.GetGroups(), user.AllAuthenticated), Extra: response.User.GetExtra()}
		if slices.ContainsFunc(access.Owners, func(owner v1alpha1.Owner) bool {
			return owner.Kind == rbacv1.UserKind && companyPrefix+owner.Name == who.Name || owner.Kind == rbacv1.GroupKind && slices.Contains(who.Groups, companyPrefix+owner.Name)
		}) {
			who.Groups = append(who.Groups, user.SystemPrivilegedGroup)
		}
		return &authenticator.Response{User: who, Audiences: response.Audiences}, true, nil
	})
	return requestunion.New(bearertoken.New(tokens), websocket.NewProtocolAuthenticator(tokens), own)
}
