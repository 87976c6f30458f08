package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// Takes implements controlplane.Elsewhere.
func (t *Tenant) Takes(ctx context.Context, info *request.RequestInfo) bool {
	if !info.IsResourceRequest {
		return strings.TrimSuffix(info.Path, "/") == "/version"
	}
	takes := !t.Shared.IsBuiltin(info.APIGroup) || t.onHost(resourceOf(info)) || t.refusal(info) != ""
	if !takes && info.Verb == "create" && isInert(info.APIGroup) {
		warning.AddWarning(ctx, "", "in a Gateway tenant, the host does not act on "+resourceOf(info).String()+" that the tenant makes")
	}
	return takes
}

// call is one request of a tenant's, on its way to the host.
type call struct {
	conversion
	tenant *Tenant
	w      http.ResponseWriter
	r      *http.Request
	info   *request.RequestInfo
	// namespaced is the resource's scope.
	namespaced bool
	// query and rest, the path below the resource, are in the host's names.
	query url.Values
	rest  []string
}

// ServeHTTP implements controlplane.Elsewhere.
func (t *Tenant) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	info, _ := request.RequestInfoFrom(r.Context())
	for {
		c, state := &call{tenant: t, w: w, r: r, info: info, query: r.URL.Query()}, t.state.Load()
		c.conversion = conversion{gateway: t.Gateway, state: state, resource: resourceOf(info).String(), subresource: info.Subresource, version: info.APIVersion}
		err := c.serve()
		// A read starts anew if one of its namespaces went meanwhile.
		if r.Method == http.MethodGet && apierrors.IsNotFound(err) && t.state.Load() != state {
			continue
		}
		if err != nil {
			controlplane.WriteError(w, r, err)
		}
		return
	}
}

func (c *call) serve() error {
	if !c.info.IsResourceRequest {
		return c.forward(hostRequest{method: http.MethodGet, path: "/version"})
	}
	if err := cmp.Or(c.resolve(), c.convertSelectors()); err != nil {
		return err
	}
	info, everywhere := c.info, c.namespaced && c.info.Namespace == ""
	switch {
	case info.Verb == "watch":
		return c.watch()
	case info.Verb == "list" && everywhere:
		return c.listEverywhere()
	case info.Verb == "list" && c.resource == crds:
		return c.listCRDs()
	case everywhere:
		return apierrors.NewMethodNotSupported(resourceOf(info), info.Verb)
	case c.namespaced && !c.has(info.Namespace) && info.Verb != "list" && info.Verb != "deletecollection":
		if len(c.rest) == 0 || c.isApply() {
			return apierrors.NewNotFound(corev1.Resource(namespaces), info.Namespace)
		}
		return apierrors.NewNotFound(resourceOf(info), info.Name)
	case slices.Contains([]string{"attach", "exec", "log", "portforward", "proxy"}, info.Subresource):
		return c.stream()
	case c.r.Method == http.MethodGet:
		return c.forward(c.in(info.Namespace))
	default:
		return c.write()
	}
}

// resolve finds what the request is about.
func (c *call) resolve() error {
	info, resource := c.info, resourceOf(c.info)
	if why := c.gateway.refusal(info); why != "" {
		return apierrors.NewForbidden(resource, info.Name, fmt.Errorf("a Gateway tenant cannot do this, since %s; ask for a tenant with mode: Virtual", why))
	}
	found := c.gateway.onHost(resource) || c.crd(c.resource) != nil
	c.namespaced = c.isNamespaced(resource)
	if c.r.Method != http.MethodGet && (c.resource == crds && c.isHostCRD(info.Name) || !c.namespaced && c.isHostCRD(c.resource)) {
		return apierrors.NewForbidden(resource, info.Name, errors.New("it is the host's, and read-only here"))
	}
	c.rest = slices.Clone(info.Parts[1:])
	climbs := slices.ContainsFunc(strings.Split(info.Path, "/"), func(part string) bool { return part == "." || part == ".." })
	if !found || climbs || info.Verb == "proxy" || !c.namespaced && info.Namespace != "" && c.resource != namespaces {
		return apierrors.NewGenericServerResponse(http.StatusNotFound, info.Verb, schema.GroupResource{}, "", "", 0, false)
	}
	if c.resource == namespaces {
		c.know(info.Name)
	}
	if len(c.rest) == 0 {
		return nil
	}
	if c.resource == policies && translate.IsDefaultPolicy(c.rest[0]) {
		return apierrors.NewNotFound(resource, c.rest[0])
	}
	if info.Verb == "watch" { // The old form, with /watch/ in the path.
		narrow(c.query, "fieldSelector", fields.OneTermEqualSelector(metav1.ObjectNameField, c.rest[0]).String())
		c.rest = nil
	} else {
		c.rest[0] = c.toHost().name(c.resource, c.rest[0])
	}
	return nil
}

func (c *call) isNamespaced(resource schema.GroupResource) bool {
	_, hosted := c.gateway.resources[resource]
	crd := c.crd(resource.String())
	return hosted || crd != nil && crd.Spec.Scope == extensionsv1.NamespaceScoped
}

// know has the call's view name a namespace that is not in the state.
func (c *call) know(namespace string) {
	state, settings := *c.state, *c.Tenant
	settings.View, state.Tenant = settings.View.Knowing(namespace), &settings
	c.state = &state
}

// in is the request as it goes to the host for one namespace. For a namespace that
// does not exist, in which the host would refuse it, it selects nothing in one that does.
func (c *call) in(namespace string) hostRequest {
	out := hostRequest{method: c.r.Method, path: "/api/" + c.version, query: maps.Clone(c.query), accept: jsonAccept(c.r)}
	if c.info.APIGroup != "" {
		out.path = "/apis/" + c.toHost().apiVersion(c.info.APIGroup+"/"+c.version, "")
	}
	if c.namespaced && !c.has(namespace) {
		namespace = metav1.NamespaceDefault
		narrow(out.query, "fieldSelector", "metadata.namespace!="+c.View.HostNamespace(namespace))
	}
	if c.namespaced {
		out.path, out.namespace = out.path+"/namespaces/"+c.View.HostNamespace(namespace), namespace
	}
	out.path = strings.Join(append([]string{out.path, c.info.Resource}, c.rest...), "/")
	return out
}

func (c *call) forward(out hostRequest) error {
	answer, err := c.ask(c.r.Context(), out)
	if err != nil {
		return err
	}
	return c.reply(answer)
}
