package gateway

import (
	"slices"
	"strings"

	webhookv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
)

const (
	namespaces = "namespaces"
	crds       = "customresourcedefinitions." + extensionsv1.GroupName
	pods       = "pods"
	services   = "services"
	ingresses  = "ingresses." + networkingv1.GroupName
	policies   = "networkpolicies." + networkingv1.GroupName
	endpoints  = "endpointslices." + discoveryv1.GroupName
	claims     = "sharedloadbalancers.sublet.dev"
)

// hostedResources are the built-in ones that lie in the tenant's host namespaces, each with the subresources that it may use.
func hostedResources() map[schema.GroupResource][]string {
	const status, scaled = "status", "status scale"
	all := map[schema.GroupResource][]string{}
	for resource, subresources := range map[string]string{
		"configmaps": "", "endpoints": "", "events": "", "limitranges": "", "podtemplates": "", "secrets": "",
		"persistentvolumeclaims": status, "replicationcontrollers": scaled, "resourcequotas": status, "serviceaccounts": "token",
		pods: "attach ephemeralcontainers eviction exec log portforward proxy resize status", services: "proxy status",
		"controllerrevisions.apps": "", "daemonsets.apps": status, "deployments.apps": scaled, "replicasets.apps": scaled, "statefulsets.apps": scaled,
		"cronjobs.batch": status, "jobs.batch": status, "horizontalpodautoscalers.autoscaling": status, "poddisruptionbudgets.policy": status,
		"events.events.k8s.io": "", "leases.coordination.k8s.io": "", endpoints: "", ingresses: status, policies: "",
		"resourceclaims.resource.k8s.io": "", "resourceclaimtemplates.resource.k8s.io": "",
	} {
		all[schema.ParseGroupResource(resource)] = strings.Fields(subresources)
	}
	return all
}

// refusal says why a Gateway tenant cannot make a request about a built-in resource, if it cannot.
func (g *Gateway) refusal(info *request.RequestInfo) string {
	resource := resourceOf(info)
	if allowed, hosted := g.resources[resource]; hosted && info.Subresource != "" && !slices.Contains(allowed, info.Subresource) {
		return "it is for the host's own components"
	}
	switch {
	case info.Verb == "get" || info.Verb == "list" || info.Verb == "watch":
		return ""
	case resource.Group == webhookv1.GroupName:
		return "the host's API server would have to run it"
	}
	return map[string]string{
		"apiservices.apiregistration.k8s.io": "the host's API server would have to call it",
		"nodes":                              "the nodes are the host's",
		"bindings":                           "the host places the pods",
		"persistentvolumes":                  "the volumes are the host's",
		"clustertrustbundles.certificates.k8s.io":          "the host's kubelets would not find it",
		"podcertificaterequests.certificates.k8s.io":       "the host's kubelets would not find it",
		"storageversionmigrations.storagemigration.k8s.io": "the store is the host's",
	}[resource.String()]
}

// isInert reports whether a built-in kind that the host does not hold would want the host to act on it.
func isInert(group string) bool {
	return !slices.Contains([]string{rbacv1.GroupName, authenticationv1.GroupName, authorizationv1.GroupName, certificatesv1.GroupName}, group)
}

func resourceOf(info *request.RequestInfo) schema.GroupResource {
	return schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
}

// onHost reports whether the host holds a built-in resource for the tenant.
func (g *Gateway) onHost(resource schema.GroupResource) bool {
	_, hosted := g.resources[resource]
	return hosted || isShared(resource.String())
}

// isShared is for the two cluster-scoped resources of which every tenant has some on the host.
func isShared(resource string) bool { return resource == namespaces || resource == crds }
