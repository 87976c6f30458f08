package controlplane

import (
	"context"
	"net/http"
	"slices"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	requestunion "k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	x509request "k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane/caches"
)

// Elsewhere has most of a Facade's objects.
type Elsewhere interface {
	// Takes says which requests to pass to ServeHTTP, once they are authorized.
	Takes(context.Context, *request.RequestInfo) bool
	http.Handler
	// Token knows its ServiceAccounts' tokens.
	authenticator.Token
	// CRDs are those that it serves. They are not changed.
	CRDs() []*extensionsv1.CustomResourceDefinition
}

// Facade is the API of a tenant whose objects are elsewhere, but for RBAC and cluster-scoped
// built-in kinds. Those are in a Cluster, which is opened when a request first needs it.
type Facade struct {
	entrance
	ctx       context.Context
	config    Config
	elsewhere Elsewhere
	start     func(*Cluster) error
	authn     func() (authenticator.Request, error)

	mu      sync.Mutex
	cluster *Cluster
}

// NewFacade returns one that lives until ctx ends. start is called for each Cluster that it opens.
func (s *Shared) NewFacade(ctx context.Context, config Config, spec *v1alpha1.TenantSpec, elsewhere Elsewhere, start func(*Cluster) error) *Facade {
	f := &Facade{entrance: entrance{shared: s}, ctx: ctx, config: config, elsewhere: elsewhere, start: start}
	f.config.facade, f.authn = f, sync.OnceValues(f.newAuthenticator)
	f.build(config, f, authorizer.AuthorizerFunc(f.authorize), withHolds(http.HandlerFunc(f.route)))
	f.configure(spec)
	return f
}

// Configure applies the admin's limits and audit level. Calls must not overlap.
func (f *Facade) Configure(spec *v1alpha1.TenantSpec) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.configure(spec); f.cluster == nil {
		return nil
	}
	f.cluster.mapper.Reset() // The CRDs may have changed.
	return f.cluster.Configure(spec)
}

// Context ends when the facade does.
func (f *Facade) Context() context.Context { return f.ctx }

// Wait returns once a facade that has ended can write no more.
func (f *Facade) Wait() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cluster != nil {
		f.cluster.Stop()
	}
}

// ServeHTTP serves the tenant's API.
func (f *Facade) ServeHTTP(w http.ResponseWriter, r *http.Request) { f.serve(r.Context(), f.ctx, w, r) }

func (f *Facade) open() (*Cluster, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cluster != nil && f.cluster.ctx.Err() == nil {
		return f.cluster, nil
	}
	if f.cluster != nil {
		f.cluster.Stop()
	}
	if f.ctx.Err() != nil {
		return nil, errStopping()
	}
	c, err := f.shared.Open(f.ctx, f.config, f.spec.Load())
	if err != nil {
		return nil, err
	}
	if err := f.start(c); err != nil {
		c.Stop()
		return nil, err
	}
	f.cluster = c
	return c, nil
}

// ForgetNamespace removes the roles and bindings of a namespace that is gone.
func (f *Facade) ForgetNamespace(ctx context.Context, name string) error {
	for _, kind := range []caches.Kind{builtinKind(rbacv1.Resource("rolebindings")), builtinKind(rbacv1.Resource("roles")), builtinKind(storagev1.Resource("csistoragecapacities"))} {
		if err := f.config.Space.Purge(ctx, string(kind)+"/"+name+"/"); err != nil {
			return err
		}
	}
	return nil
}

func (f *Facade) newAuthenticator() (authenticator.Request, error) {
	ca, err := dynamiccertificates.NewStaticCAContent("client-ca", f.config.Identity.CA.Cert)
	if err != nil {
		return nil, err
	}
	tokens := f.config.rejectRevokedTokens(f.elsewhere)
	known := requestunion.New(x509request.NewDynamic(ca.VerifyOptions, x509request.CommonNameUserConversion),
		bearertoken.New(tokens), websocket.NewProtocolAuthenticator(tokens))
	return f.withCompany(f.config.Company, rememberCertificates(requestunion.NewFailOnError(group.NewAuthenticatedGroupAdder(known), anonymous.NewAuthenticator(nil)))), nil
}

// AuthenticateRequest knows the tenant's certificates and tokens.
func (f *Facade) AuthenticateRequest(r *http.Request) (*authenticator.Response, bool, error) {
	authn, err := f.authn()
	if err != nil {
		return nil, false, err
	}
	return authn.AuthenticateRequest(r)
}

func (f *Facade) authorize(ctx context.Context, attributes authorizer.Attributes) (authorizer.Decision, string, error) {
	if slices.Contains(attributes.GetUser().GetGroups(), user.SystemPrivilegedGroup) {
		return authorizer.DecisionAllow, "", nil
	}
	c, err := f.open()
	if err != nil {
		return authorizer.DecisionDeny, "", err
	}
	ctx = withCluster(ctx, c)
	decision, reason, err := authorizeInContext(ctx, attributes)
	// As upstream, a WebSocket's GET needs the right to create.
	if record, ok := attributes.(*authorizer.AttributesRecord); ok && decision == authorizer.DecisionAllow && record.Resource == "pods" &&
		slices.Contains([]string{"attach", "exec", "portforward"}, record.Subresource) {
		create := *record
		create.Verb = "create"
		return authorizeInContext(ctx, create)
	}
	return decision, reason, err
}

func (f *Facade) route(w http.ResponseWriter, r *http.Request) {
	if f.answers(w, r) {
		return
	}
	c, err := f.open()
	if err != nil {
		WriteError(w, r, err)
		return
	}
	f.shared.route(w, r.WithContext(withCluster(r.Context(), c)), c)
}

// answers serves any request that is not for the Cluster.
func (f *Facade) answers(w http.ResponseWriter, r *http.Request) bool {
	switch info, _ := request.RequestInfoFrom(r.Context()); {
	case f.elsewhere.Takes(r.Context(), info):
		f.elsewhere.ServeHTTP(w, r)
	case !info.IsResourceRequest:
		f.shared.route(w, r, f)
	default:
		return false
	}
	return true
}
