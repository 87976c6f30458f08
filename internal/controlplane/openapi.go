package controlplane

import (
	"net/http"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/sublet-dev/sublet/internal/controlplane/openapi"
)

func (c *Cluster) serveOpenAPI(w http.ResponseWriter, r *http.Request) {
	var own openapi.Extensions
	crds, aggregator, err := c.extensions()
	if crds != nil && err == nil {
		own.CRDs, err = crds.crds.List(labels.Everything())
	}
	if err != nil {
		WriteError(w, r, err)
		return
	}
	if aggregator != nil {
		aggregator.mu.RLock()
		for version, backend := range aggregator.backends {
			if backend.available() {
				own.Backends = append(own.Backends, openapi.Backend{Version: version, Handler: http.HandlerFunc(backend.describe)})
			}
		}
		aggregator.mu.RUnlock()
	}
	if err := c.shared.openAPI.Serve(w, r, own); err != nil {
		WriteError(w, r, err)
	}
}
