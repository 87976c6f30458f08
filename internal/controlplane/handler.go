package controlplane

import (
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
)

// ServeHTTP serves the tenant's API.
func (c *Cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.serve(withCluster(r.Context(), c), c.ctx, w, r)
}

func (c *Cluster) route(w http.ResponseWriter, r *http.Request) {
	if c.ctx.Err() != nil {
		WriteError(w, r, errStopping())
	} else if f := c.config.facade; f == nil || r.Context().Value(syncerKey{}) != nil || !f.answers(w, r) {
		c.shared.route(w, r, c)
	}
}

// additions is what a tenant has beside the built-in APIs.
type additions interface {
	currentDiscovery() (aggregated.ResourceManager, error)
	serveExtension(w http.ResponseWriter, r *http.Request, version schema.GroupVersion)
	serveOpenAPI(w http.ResponseWriter, r *http.Request)
	serveIssuerDiscovery(w http.ResponseWriter, r *http.Request)
}

// route lists all that a tenant can reach. Paths that describe the process, such
// as /metrics and /debug, are not among them.
func (s *Shared) route(w http.ResponseWriter, r *http.Request, own additions) {
	first, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	switch first {
	case "api", "version":
		s.handler.ServeHTTP(w, r)
	case "apis":
		s.routeGroup(w, r, rest, own)
	case "openapi":
		own.serveOpenAPI(w, r)
	case ".well-known", "openid":
		own.serveIssuerDiscovery(w, r)
	case "healthz", "livez", "readyz":
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.Write([]byte("ok"))
	case "":
		paths := []string{"/.well-known/openid-configuration", "/api", "/apis", "/healthz", "/livez", "/openapi/v2", "/openapi/v3", "/openid/v1/jwks", "/readyz", "/version"}
		responsewriters.WriteRawJSON(http.StatusOK, metav1.RootPaths{Paths: paths}, w)
	default:
		http.NotFound(w, r)
	}
}

func (s *Shared) routeGroup(w http.ResponseWriter, r *http.Request, path string, own additions) {
	var version schema.GroupVersion
	version.Group, path, _ = strings.Cut(path, "/")
	version.Version, _, _ = strings.Cut(path, "/")
	switch {
	case version.Group == "":
		serveGroups(w, r, own)
	case s.builtins.versions[version]:
		s.handler.ServeHTTP(w, r)
	case version.Version == "":
		serveGroup(w, r, version.Group, own)
	default:
		own.serveExtension(w, r, version)
	}
}

func (c *Cluster) serveExtension(w http.ResponseWriter, r *http.Request, version schema.GroupVersion) {
	crds, aggregator, err := c.extensions()
	if err != nil {
		WriteError(w, r, err)
	} else if backend := aggregator.backend(version); backend != nil {
		backend.ServeHTTP(w, r)
	} else if crds != nil {
		crds.handler.ServeHTTP(w, r)
	} else {
		http.NotFound(w, r)
	}
}

// extensions starts the tenant's CRD server and aggregator. Each is nil until it is needed.
func (c *Cluster) extensions() (crds *crdServer, aggregator *aggregator, err error) {
	if c.caches.Used(crdKind) {
		crds, err = c.crdServer()
	}
	if err == nil && c.caches.Used(apiServiceKind) {
		aggregator, err = c.aggregator()
	}
	return crds, aggregator, err
}

// WriteError answers with a Status.
func WriteError(w http.ResponseWriter, r *http.Request, err error) {
	responsewriters.ErrorNegotiated(err, legacyscheme.Codecs, schema.GroupVersion{Version: "v1"}, w, r)
}
