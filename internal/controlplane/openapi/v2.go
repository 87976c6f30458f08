package openapi

import (
	"fmt"
	"maps"
	"net/http"

	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/kube-openapi/pkg/aggregator"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

func (p *Publisher) serveV2(w http.ResponseWriter, r *http.Request, own Extensions) error {
	serve, builtin := p.builtinV2()
	var aggregated []*spec.Swagger
	var sources [][]byte
	for _, backend := range own.Backends {
		// As upstream, a backend that has no document is left out.
		if document, raw, err := fetch[spec.Swagger](r.Context(), backend.Handler, "/openapi/v2"); err == nil {
			prefix := "/apis/" + backend.Version.String() + "/"
			aggregated = append(aggregated, aggregator.FilterSpecByPathsWithoutSideEffects(&document, []string{prefix}))
			sources = append(sources, []byte(prefix), raw)
		}
	}
	if len(own.CRDs)+len(aggregated) > 0 {
		var err error
		serve, err = remember(p.v2, digest(own.CRDs, sources...), func() (http.Handler, error) { return mergeV2(builtin, own, aggregated) })
		if err != nil {
			return fmt.Errorf("merging OpenAPI v2: %w", err)
		}
	}
	serve.ServeHTTP(w, r)
	return nil
}

func mergeV2(builtin *spec.Swagger, own Extensions, aggregated []*spec.Swagger) (http.Handler, error) {
	var custom []*spec.Swagger
	for _, crd := range own.CRDs {
		for _, version := range crd.Spec.Versions {
			if !version.Served {
				continue
			}
			// As upstream, a schema that cannot be published does not spoil the others.
			if document, err := builder.BuildOpenAPIV2(crd, version.Name, builder.Options{V2: true, IncludeSelectableFields: true}); err == nil {
				document.Definitions = handler.PruneDefaults(document.Definitions)
				custom = append(custom, document)
			}
		}
	}
	merged, err := builder.MergeSpecs(cloneExtensions(builtin), custom...)
	if err != nil {
		return nil, err
	}
	for _, document := range aggregated {
		if err := aggregator.MergeSpecsIgnorePathConflictRenamingDefinitionsAndParameters(merged, document); err != nil {
			return nil, err
		}
	}
	serve := mux.NewPathRecorderMux("openapi")
	handler.NewOpenAPIService(merged).RegisterOpenAPIVersionedService("/openapi/v2", serve)
	return serve, nil
}

// cloneExtensions returns a shallow copy of document whose definitions have their own extension maps. Upstream's
// merge adds the other document's group, version and kind to the map of each definition that both have.
func cloneExtensions(document *spec.Swagger) *spec.Swagger {
	clone := *document
	clone.Definitions = make(spec.Definitions, len(document.Definitions))
	for name, definition := range document.Definitions {
		definition.Extensions = maps.Clone(definition.Extensions)
		clone.Definitions[name] = definition
	}
	return &clone
}
