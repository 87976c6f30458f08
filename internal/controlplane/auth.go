package controlplane

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/emicklei/go-restful/v3"
	"gopkg.in/go-jose/go-jose.v2/jwt"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/authorization/union"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	rbacinformers "k8s.io/client-go/informers/rbac/v1"
	"k8s.io/client-go/util/keyutil"
	accountcontroller "k8s.io/kubernetes/pkg/controller/serviceaccount"
	kubeauthenticator "k8s.io/kubernetes/pkg/kubeapiserver/authenticator"
	"k8s.io/kubernetes/pkg/routes"
	"k8s.io/kubernetes/pkg/serviceaccount"
	"k8s.io/kubernetes/plugin/pkg/auth/authorizer/rbac"
)

// auth is one tenant's authentication and authorization. None of it can be
// shared: upstream caches a token's owner by the token alone.
type auth struct {
	authenticator authenticator.Request
	authorizer    authorizer.Authorizer
	rules         authorizer.RuleResolver
	tokens        serviceaccount.TokenGenerator
	publicKeys    serviceaccount.PublicKeysGetter
}

func (c *Cluster) newAuth() (*auth, error) {
	key, err := keyutil.ParsePrivateKeyPEM(c.config.Identity.TokenKey)
	if err != nil {
		return nil, err
	}
	tokens, err := serviceaccount.JWTTokenGenerator(issuer, key)
	if err != nil {
		return nil, err
	}
	authn, publicKeys, err := c.newAuthenticator(c.config.Identity.TokenKey)
	if err != nil {
		return nil, err
	}
	if authn, err = c.withRetiredTokenKeys(authn); err != nil {
		return nil, err
	}
	if authn = c.withCompany(c.config.Company, rememberCertificates(authn)); c.config.facade != nil {
		authn = c.config.facade
	}
	roles := lazyRoles{c.informers.Rbac().V1()}
	byRole := rbac.New(roles, roles, roles, roles)
	authz, err := union.New(
		union.NamedAuthorizer{AuthorizerName: "privileged", Authorizer: authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)},
		union.NamedAuthorizer{AuthorizerName: "rbac", Authorizer: byRole},
	)
	return &auth{authenticator: authn, authorizer: authz, rules: byRole, tokens: tokens, publicKeys: publicKeys}, err
}

// newAuthenticator accepts the tenant's client certificates, and tokens that one of tokenKeys, in PEM, has signed.
func (c *Cluster) newAuthenticator(tokenKeys ...[]byte) (authenticator.Request, serviceaccount.PublicKeysGetter, error) {
	keys, err := keyutil.ParsePublicKeysPEM(slices.Concat(tokenKeys...))
	if err != nil {
		return nil, nil, err
	}
	publicKeys, keysErr := serviceaccount.StaticPublicKeysGetter(keys)
	clientCA, caErr := dynamiccertificates.NewStaticCAContent("client-ca", c.config.Identity.CA.Cert)
	if err := errors.Join(keysErr, caErr); err != nil {
		return nil, nil, err
	}
	core, webhooks := c.informers.Core().V1(), c.informers.Admissionregistration().V1()
	authn, _, _, _, err := kubeauthenticator.Config{
		Anonymous:                      apiserver.AnonymousAuthConfig{Enabled: true},
		APIAudiences:                   c.shared.config.Authentication.APIAudiences,
		ClientCAContentProvider:        clientCA,
		ServiceAccountIssuers:          []string{issuer},
		ServiceAccountLookup:           true,
		ServiceAccountPublicKeysGetter: publicKeys,
		ServiceAccountTokenGetter: accountcontroller.NewGetterFromClient(c.client,
			core.Secrets().Lister(), core.ServiceAccounts().Lister(), core.Pods().Lister(), core.Nodes().Lister(),
			webhooks.ValidatingWebhookConfigurations().Lister(), webhooks.MutatingWebhookConfigurations().Lister()),
		SecretsWriter: c.client.CoreV1(),
	}.New(c.ctx)
	return authn, publicKeys, err
}

// lazyRoles loads the roles only for a caller who needs one. They are half of an unused tenant's memory.
type lazyRoles struct{ informers rbacinformers.Interface }

func (l lazyRoles) GetRole(_ context.Context, namespace, name string) (*rbacv1.Role, error) {
	return l.informers.Roles().Lister().Roles(namespace).Get(name)
}

func (l lazyRoles) ListRoleBindings(_ context.Context, namespace string) ([]*rbacv1.RoleBinding, error) {
	return l.informers.RoleBindings().Lister().RoleBindings(namespace).List(labels.Everything())
}

func (l lazyRoles) GetClusterRole(_ context.Context, name string) (*rbacv1.ClusterRole, error) {
	return l.informers.ClusterRoles().Lister().Get(name)
}

func (l lazyRoles) ListClusterRoleBindings(context.Context) ([]*rbacv1.ClusterRoleBinding, error) {
	return l.informers.ClusterRoleBindings().Lister().List(labels.Everything())
}

// rememberCertificates spares each request the check of its certificate's signature,
// which costs as much as the rest of a read. The TLS handshake has shown that the caller holds the key.
func rememberCertificates(next authenticator.Request) authenticator.Request {
	known := utilcache.NewLRUExpireCache(64)
	return authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		if r.TLS == nil || len(r.TLS.PeerCertificates) != 1 || r.Header.Get("Authorization") != "" {
			return next.AuthenticateRequest(r)
		}
		certificate := r.TLS.PeerCertificates[0]
		key := sha256.Sum256(certificate.Raw)
		if response, ok := known.Get(key); ok {
			return response.(*authenticator.Response), true, nil
		}
		response, ok, err := next.AuthenticateRequest(r)
		if ok {
			known.Add(key, response, min(time.Minute, time.Until(certificate.NotAfter)))
		}
		return response, ok, err
	})
}

func authFrom(ctx context.Context) (*auth, error) {
	c, err := clusterFrom(ctx)
	if err != nil {
		return nil, err
	}
	return c.auth()
}

func authenticateInContext(r *http.Request) (*authenticator.Response, bool, error) {
	a, err := authFrom(r.Context())
	if err != nil {
		return nil, false, err
	}
	return a.authenticator.AuthenticateRequest(r)
}

func authorizeInContext(ctx context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error) {
	a, err := authFrom(ctx)
	if err != nil {
		return authorizer.DecisionDeny, "", err
	}
	return a.authorizer.Authorize(ctx, attributes)
}

type contextRules struct{}

func (contextRules) RulesFor(ctx context.Context, who user.Info, namespace string) ([]authorizer.ResourceRuleInfo, []authorizer.NonResourceRuleInfo, bool, error) {
	a, err := authFrom(ctx)
	if err != nil {
		return nil, nil, true, err
	}
	return a.rules.RulesFor(ctx, who, namespace)
}

type contextIssuer struct{}

func (contextIssuer) GenerateToken(ctx context.Context, claims *jwt.Claims, private any) (string, error) {
	a, err := authFrom(ctx)
	if err != nil {
		return "", err
	}
	return a.tokens.GenerateToken(ctx, claims, private)
}

// serveIssuerDiscovery serves OpenID discovery with the tenant's own keys.
func (c *Cluster) serveIssuerDiscovery(w http.ResponseWriter, r *http.Request) {
	a, err := c.auth()
	if err != nil {
		WriteError(w, r, err)
		return
	}
	metadata, err := serviceaccount.NewOpenIDMetadataProvider(issuer, issuer+serviceaccount.JWKSPath, "", a.publicKeys)
	if err != nil {
		WriteError(w, r, err)
		return
	}
	container := restful.NewContainer()
	routes.NewOpenIDMetadataServer(metadata).Install(container)
	container.Dispatch(w, r)
}
