package controlplane

import (
	"context"
	"net/http"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	serverfilters "k8s.io/apiserver/pkg/server/filters"
	auditlog "k8s.io/apiserver/plugin/pkg/audit/log"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane/flow"
)

// entrance is the filters that a request passes on its way into one tenant. They cannot be
// shared: impersonation caches its decisions by user name alone.
type entrance struct {
	shared *Shared
	// spec is what the admin has set, which can change while the tenant runs.
	spec atomic.Pointer[v1alpha1.TenantSpec]
	// users and strangers limit the requests that are authenticated, and those that are not.
	users, strangers *flow.Limiter
	public           http.Handler
}

// build puts next behind authentication, limits, the audit log and authorization.
func (e *entrance) build(tenant Config, authn authenticator.Request, authz authorizer.Authorizer, next http.Handler) {
	config, policy := e.shared.config, auditPolicy{&e.spec}
	e.users, e.strangers = e.shared.flow.NewLimiters()
	auditLog := auditlog.NewBackend(tenant.AuditLog, auditlog.FormatJson, auditv1.SchemeGroupVersion)
	unauthorized := filters.WithFailedAuthenticationAudit(filters.Unauthorized(config.Serializer), auditLog, policy)
	h := filters.WithAuthorization(next, authz, config.Serializer)
	h = impersonation.WithConstrainedImpersonation(h, authz, config.Serializer)
	h = filters.WithAudit(h, auditLog, policy, config.LongRunningFunc)
	h = filters.WithAuthentication(e.withLimits(h, tenant), authn, e.withLimits(unauthorized, tenant), config.Authentication.APIAudiences, nil)
	h = filters.WithWarningRecorder(h)
	h = serverfilters.WithTimeoutForNonLongRunningRequests(h, config.LongRunningFunc)
	h = filters.WithRequestDeadline(h, nil, nil, config.LongRunningFunc, config.Serializer, config.RequestTimeout)
	e.public = e.shared.withBasics(filters.WithCacheControl(h))
}

// withBasics is what every request needs, the loopback's too.
func (s *Shared) withBasics(h http.Handler) http.Handler {
	h = filters.WithLatencyTrackers(h)
	h = filters.WithRequestInfo(h, s.config.RequestInfoResolver)
	h = filters.WithRequestReceivedTimestamp(h)
	return filters.WithAuditInit(withRecovery(h))
}

// serve ends the request if life ends.
func (e *entrance) serve(ctx, life context.Context, w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(life, cancel)()
	e.public.ServeHTTP(w, r.WithContext(ctx))
}

func (e *entrance) configure(spec *v1alpha1.TenantSpec) (changed bool) {
	limits := flow.Limits{InFlight: int(spec.Limits.RequestsInFlight), Streams: int(spec.Limits.Watches), FairRate: int(spec.Limits.FairRate)}
	e.users.SetLimits(limits)
	e.strangers.SetLimits(limits)
	return !equality.Semantic.DeepEqual(e.spec.Swap(spec), spec)
}

// withLimits exempts nobody, since a tenant's admin can be anyone. Callers with no
// credential have limits of their own, so that they cannot use up the tenant's.
func (e *entrance) withLimits(next http.Handler, tenant Config) http.Handler {
	called := tenant.Called
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limiter := e.strangers
		if who, ok := request.UserFrom(r.Context()); ok && who.GetName() != user.Anonymous {
			limiter = e.users
			defer called(r.Context(), who.GetName())()
		}
		info, _ := request.RequestInfoFrom(r.Context())
		if err := limiter.Serve(w, r, next, e.shared.config.LongRunningFunc(r, info)); err != nil {
			WriteError(w, r, apierrors.NewTooManyRequests(err.Error(), 1))
		}
	})
}
