package openapi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/emicklei/go-restful/v3"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/apiserver/pkg/util/responsewriter"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"k8s.io/utils/lru"
)

const (
	// A merged v2 document takes about 10 MB; a v3 one covers one group version.
	cachedV2, cachedV3 = 4, 64
	backendTimeout     = 10 * time.Second
)

// Extensions are the APIs that a tenant has added.
type Extensions struct {
	CRDs     []*extensionsv1.CustomResourceDefinition
	Backends []Backend
}

// Backend is an aggregated API.
type Backend struct {
	Version schema.GroupVersion
	Handler http.Handler
}

// Publisher serves /openapi for all tenants.
type Publisher struct {
	builtinV2 func() (http.Handler, *spec.Swagger)
	builtinV3 func() http.Handler
	isBuiltin func(path string) bool
	// v2 and v3 hold merged documents, by the digest of what went into them.
	v2, v3 *lru.Cache
}

// NewPublisher describes the routes in container when it is first asked to.
func NewPublisher(container *restful.Container, v2 *common.Config, v3 *common.OpenAPIV3Config) *Publisher {
	return &Publisher{
		builtinV2: sync.OnceValues(func() (http.Handler, *spec.Swagger) {
			handler := mux.NewPathRecorderMux("openapi")
			_, document := routes.OpenAPI{Config: v2}.InstallV2(container, handler)
			return handler, document
		}),
		builtinV3: sync.OnceValue(func() http.Handler {
			handler := mux.NewPathRecorderMux("openapi")
			routes.OpenAPI{V3Config: v3}.InstallV3(container, handler)
			return handler
		}),
		isBuiltin: func(path string) bool {
			return slices.ContainsFunc(container.RegisteredWebServices(), func(ws *restful.WebService) bool { return ws.RootPath() == "/"+path })
		},
		v2: lru.New(cachedV2),
		v3: lru.New(cachedV3),
	}
}

// Serve answers a request below /openapi, unless it returns an error.
func (p *Publisher) Serve(w http.ResponseWriter, r *http.Request, own Extensions) error {
	own.CRDs = slices.DeleteFunc(own.CRDs, func(crd *extensionsv1.CustomResourceDefinition) bool {
		return !apihelpers.IsCRDConditionTrue(crd, extensionsv1.Established)
	})
	slices.SortFunc(own.CRDs, func(a, b *extensionsv1.CustomResourceDefinition) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(own.Backends, func(a, b Backend) int { return cmp.Compare(a.Version.String(), b.Version.String()) })
	switch strings.TrimSuffix(r.URL.Path, "/") {
	case "/openapi/v2":
		return p.serveV2(w, r, own)
	case v3Root:
		return p.serveV3Index(w, r, own)
	default:
		return p.serveV3(w, r, own)
	}
}

// digest identifies the contents of CRDs and documents. A UID and a generation would not: clones and restores duplicate them.
func digest(crds []*extensionsv1.CustomResourceDefinition, documents ...[]byte) string {
	hash := sha256.New()
	for _, crd := range crds {
		content := extensionsv1.CustomResourceDefinition{Spec: crd.Spec, Status: extensionsv1.CustomResourceDefinitionStatus{AcceptedNames: crd.Status.AcceptedNames}}
		encoded, _ := content.Marshal() // Generated marshalling is ordered, and cannot fail.
		_, _ = fmt.Fprintf(hash, "%s %x\n", crd.Name, sha256.Sum256(encoded))
	}
	for _, document := range documents {
		_, _ = fmt.Fprintf(hash, "%x\n", sha256.Sum256(document))
	}
	return fmt.Sprintf("%X", hash.Sum(nil))
}

func remember(cache *lru.Cache, key string, build func() (http.Handler, error)) (http.Handler, error) {
	if handler, ok := cache.Get(key); ok {
		return handler.(http.Handler), nil
	}
	handler, err := build()
	if err == nil {
		cache.Add(key, handler)
	}
	return handler, err
}

// asAggregator returns the context for asking a backend, which may not know the tenant's user.
func asAggregator(ctx context.Context) context.Context {
	return request.WithUser(ctx, &user.DefaultInfo{Name: "system:aggregator", Groups: []string{user.AllAuthenticated}})
}

// fetch returns the JSON that handler serves at path, and decodes it.
func fetch[T any](ctx context.Context, handler http.Handler, path string) (document T, raw []byte, err error) {
	ctx, cancel := context.WithTimeout(asAggregator(ctx), backendTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, path, nil)
	if err != nil {
		return document, nil, err
	}
	r.Header.Set("Accept", "application/json")
	w := responsewriter.NewInMemoryResponseWriter()
	handler.ServeHTTP(w, r)
	if w.RespCode() != http.StatusOK {
		return document, nil, fmt.Errorf("%s answered with status %d", path, w.RespCode())
	}
	err = json.Unmarshal(w.Data(), &document)
	return document, w.Data(), err
}
