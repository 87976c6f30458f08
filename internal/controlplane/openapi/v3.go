package openapi

import (
	"fmt"
	"net/http"
	"strings"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
)

const v3Root = "/openapi/v3"

// customVersions groups CRDs by the paths, apis/GROUP/VERSION, that serve them.
func (e Extensions) customVersions() map[string][]*extensionsv1.CustomResourceDefinition {
	paths := map[string][]*extensionsv1.CustomResourceDefinition{}
	for _, crd := range e.CRDs {
		for _, version := range crd.Spec.Versions {
			if path := "apis/" + crd.Spec.Group + "/" + version.Name; version.Served {
				paths[path] = append(paths[path], crd)
			}
		}
	}
	return paths
}

func (p *Publisher) serveV3Index(w http.ResponseWriter, r *http.Request, own Extensions) error {
	index, _, err := fetch[handler3.OpenAPIV3Discovery](r.Context(), p.builtinV3(), v3Root)
	if err != nil {
		return err
	}
	for path, crds := range own.customVersions() {
		if _, builtin := index.Paths[path]; !builtin {
			index.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: v3Root + "/" + path + "?hash=" + digest(crds)}
		}
	}
	for _, backend := range own.Backends {
		theirs, _, _ := fetch[handler3.OpenAPIV3Discovery](r.Context(), backend.Handler, v3Root) // Old servers have none.
		path := "apis/" + backend.Version.String()
		if _, ok := theirs.Paths[path]; ok {
			index.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: v3Root + "/" + path}
		}
	}
	responsewriters.WriteRawJSON(http.StatusOK, index, w)
	return nil
}

func (p *Publisher) serveV3(w http.ResponseWriter, r *http.Request, own Extensions) error {
	path := strings.TrimPrefix(r.URL.Path, v3Root+"/")
	for _, backend := range own.Backends {
		if path == "apis/"+backend.Version.String() {
			backend.Handler.ServeHTTP(w, r.WithContext(asAggregator(r.Context())))
			return nil
		}
	}
	crds := own.customVersions()[path]
	if len(crds) == 0 || p.isBuiltin(path) {
		p.builtinV3().ServeHTTP(w, r)
		return nil
	}
	serve, err := remember(p.v3, path+digest(crds), func() (http.Handler, error) { return mergeV3(path, crds) })
	if err != nil {
		return fmt.Errorf("building OpenAPI v3 for %s: %w", path, err)
	}
	// The index's hash is of the CRDs, and upstream would redirect to that of the document.
	r = r.Clone(r.Context())
	r.URL.RawQuery = ""
	serve.ServeHTTP(w, r)
	return nil
}

func mergeV3(path string, crds []*extensionsv1.CustomResourceDefinition) (http.Handler, error) {
	var documents []*spec3.OpenAPI
	for _, crd := range crds {
		version := path[strings.LastIndex(path, "/")+1:]
		if document, err := builder.BuildOpenAPIV3(crd, version, builder.Options{IncludeSelectableFields: true}); err == nil {
			documents = append(documents, document)
		}
	}
	merged, err := builder.MergeSpecsV3(documents...)
	if err != nil {
		return nil, err
	}
	service := handler3.NewOpenAPIService()
	service.UpdateGroupVersion(path, merged)
	return http.HandlerFunc(service.HandleGroupVersion), nil
}
