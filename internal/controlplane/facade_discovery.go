package controlplane

import (
	"net/http"
	"slices"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints"
	serverdiscovery "k8s.io/apiserver/pkg/endpoints/discovery"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/internal/controlplane/openapi"
)

// A Facade describes its CRDs itself: the host knows them by other names.

// customResources has those of each served version.
func (f *Facade) customResources() map[schema.GroupVersion][]metav1.APIResource {
	all := map[schema.GroupVersion][]metav1.APIResource{}
	for _, crd := range f.elsewhere.CRDs() {
		for _, version := range crd.Spec.Versions {
			if key := (schema.GroupVersion{Group: crd.Spec.Group, Version: version.Name}); version.Served && apihelpers.IsCRDConditionTrue(crd, extensionsv1.Established) {
				all[key] = append(all[key], resourcesOf(crd, version)...)
			}
		}
	}
	return all
}

func resourcesOf(crd *extensionsv1.CustomResourceDefinition, version extensionsv1.CustomResourceDefinitionVersion) []metav1.APIResource {
	names, namespaced := crd.Status.AcceptedNames, crd.Spec.Scope == extensionsv1.NamespaceScoped
	stored, _ := apihelpers.GetCRDStorageVersion(crd) // The host has validated it.
	resources := []metav1.APIResource{{
		Name: names.Plural, SingularName: names.Singular, Kind: names.Kind, ShortNames: names.ShortNames, Categories: names.Categories, Namespaced: namespaced,
		Verbs:              metav1.Verbs{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"},
		StorageVersionHash: serverdiscovery.StorageVersionHash(crd.Spec.Group, stored, names.Kind),
	}}
	subresources, verbs := ptr.Deref(version.Subresources, extensionsv1.CustomResourceSubresources{}), metav1.Verbs{"get", "patch", "update"}
	if subresources.Status != nil {
		resources = append(resources, metav1.APIResource{Name: names.Plural + "/status", Kind: names.Kind, Namespaced: namespaced, Verbs: verbs})
	}
	if subresources.Scale != nil {
		resources = append(resources, metav1.APIResource{Name: names.Plural + "/scale", Group: "autoscaling", Version: "v1", Kind: "Scale", Namespaced: namespaced, Verbs: verbs})
	}
	return resources
}

func (f *Facade) currentDiscovery() (aggregated.ResourceManager, error) {
	custom := f.customResources()
	if len(custom) == 0 {
		return f.shared.builtins.discovery, nil
	}
	manager := f.shared.builtins.newDiscovery()
	for version, resources := range custom {
		for i := range resources {
			if resources[i].Version == "" {
				resources[i].Group, resources[i].Version = version.Group, version.Version
			}
		}
		described, err := endpoints.ConvertGroupVersionIntoToDiscovery(resources)
		if err != nil {
			return nil, err
		}
		manager.AddGroupVersion(version.Group, discoveryv2.APIVersionDiscovery{Version: version.Version, Resources: described, Freshness: discoveryv2.DiscoveryFreshnessCurrent})
		manager.SetGroupVersionPriority(metav1.GroupVersion(version), 1000, 100) // As upstream ranks CRDs.
	}
	return manager, nil
}

func (f *Facade) serveExtension(w http.ResponseWriter, r *http.Request, version schema.GroupVersion) {
	if resources := f.customResources()[version]; resources != nil {
		writeObject(w, r, &metav1.APIResourceList{GroupVersion: version.String(), APIResources: resources}, nil)
	} else {
		http.NotFound(w, r)
	}
}

func (f *Facade) serveOpenAPI(w http.ResponseWriter, r *http.Request) {
	if err := f.shared.openAPI.Serve(w, r, openapi.Extensions{CRDs: slices.Clone(f.elsewhere.CRDs())}); err != nil {
		WriteError(w, r, err)
	}
}

// serveIssuerDiscovery has nothing to show, since the host signs the tokens.
func (*Facade) serveIssuerDiscovery(w http.ResponseWriter, r *http.Request) { http.NotFound(w, r) }
