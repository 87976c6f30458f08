package controlplane

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	extensionsserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	openapinamer "k8s.io/apiserver/pkg/endpoints/openapi"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/filters"
	aggregatorscheme "k8s.io/kube-aggregator/pkg/apiserver/scheme"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/capabilities"
	kubecontrolplane "k8s.io/kubernetes/pkg/controlplane"
	generatedopenapi "k8s.io/kubernetes/pkg/generated/openapi"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane/flow"
	"github.com/sublet-dev/sublet/internal/controlplane/openapi"
)

// issuer is every tenant's token issuer and audience. Their keys differ.
const issuer = v1alpha1.Audience

// Shared is the part of Kubernetes that all tenants have in common.
type Shared struct {
	config       *genericserver.Config
	handler      http.Handler
	storage      *builtinStorage
	plugins      *admission.Plugins
	builtins     *catalog
	openAPI      *openapi.Publisher
	ipFamily     corev1.IPFamily
	seeds        []seed
	flow         *flow.Arbiter
	defaultQuota corev1.ResourceList
}

// PrepareProcess sets upstream's globals for many clusters. Call it once, before anything runs.
func PrepareProcess() {
	containPanics()
	boundMetrics()
}

// NewShared builds upstream's handlers, for a host whose Services have addresses in
// serviceRange. defaultQuota limits the resources that a tenant's quota does not name.
func NewShared(ctx context.Context, serviceRange netip.Prefix, defaultQuota corev1.ResourceList) (*Shared, error) {
	// Whether a tenant may run privileged pods is for Host.Admit to say.
	capabilities.Setup(true, 0)
	metrics := newMetricsScheme()
	s := &Shared{config: newConfig(metrics), plugins: upstreamPlugins(), ipFamily: corev1.IPv6Protocol, flow: &flow.Arbiter{}, defaultQuota: defaultQuota}
	if serviceRange.Addr().Is4() {
		s.ipFamily = corev1.IPv4Protocol
	}
	var err error
	if s.storage, err = newBuiltinStorage(s.config); err != nil {
		return nil, fmt.Errorf("configuring storage: %w", err)
	}
	s.config.RESTOptionsGetter = s.storage
	if s.config.AdmissionControl, err = newAdmissionChain(); err != nil {
		return nil, fmt.Errorf("configuring admission: %w", err)
	}
	server, err := s.config.Complete(nil).New("sublet", genericserver.NewEmptyDelegate())
	if err != nil {
		return nil, fmt.Errorf("building the API server: %w", err)
	}
	if err := s.installGroups(server, metrics); err != nil {
		return nil, fmt.Errorf("installing the built-in APIs: %w", err)
	}
	s.handler = server.UnprotectedHandler()
	s.openAPI = openapi.NewPublisher(server.Handler.GoRestfulContainer, s.config.OpenAPIConfig, s.config.OpenAPIV3Config)
	if s.builtins, err = newCatalog(ctx, server); err != nil {
		return nil, fmt.Errorf("listing the built-in APIs: %w", err)
	}
	s.seeds = commonSeeds(s.builtins, serviceRange)
	return s, nil
}

func newConfig(metrics *runtime.Scheme) *genericserver.Config {
	config := genericserver.NewConfig(legacyscheme.Codecs)
	config.EffectiveVersion = TrueVersion(processVersion())
	config.MergedResourceConfig = kubecontrolplane.DefaultAPIResourceConfigSource()
	config.ExternalAddress = "kubernetes.default.svc:443"
	config.LongRunningFunc = filters.BasicLongRunningRequestCheck(
		sets.NewString("watch", "proxy"), sets.NewString("attach", "exec", "proxy", "log", "portforward"))
	config.StorageObjectCountTracker = nil
	// These describe the whole process.
	config.EnableMetrics, config.EnableProfiling, config.EnableIndex = false, false, false
	// Each tenant has a filter chain of its own.
	config.BuildHandlerChainFunc = func(handler http.Handler, _ *genericserver.Config) http.Handler { return handler }

	config.LoopbackClientConfig = loopbackConfig(contextTransport{})
	config.Authentication.APIAudiences = authenticator.Audiences{issuer}
	config.Authentication.Authenticator = authenticator.RequestFunc(authenticateInContext)
	config.Authorization.Authorizer = authorizer.AuthorizerFunc(authorizeInContext)
	config.RuleResolver = contextRules{}

	namer := openapinamer.NewDefinitionNamer(legacyscheme.Scheme, extensionsserver.Scheme, aggregatorscheme.Scheme, metrics)
	config.OpenAPIConfig = genericserver.DefaultOpenAPIConfig(generatedopenapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIV3Config = genericserver.DefaultOpenAPIV3Config(generatedopenapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIConfig.Info.Title, config.OpenAPIV3Config.Info.Title = "Kubernetes", "Kubernetes"
	return config
}
