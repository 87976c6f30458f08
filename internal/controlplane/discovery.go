package controlplane

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/client-go/discovery"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
)

// extended reports whether the tenant may have APIs beside the built-in ones.
func (c *Cluster) extended() bool {
	return c.caches.Used(crdKind) || c.caches.Used(apiServiceKind)
}

// currentDiscovery waits for the tenant's extensions: to the garbage collector,
// an API that is missing from discovery has no objects.
func (c *Cluster) currentDiscovery() (aggregated.ResourceManager, error) {
	if !c.extended() {
		return c.shared.builtins.discovery, nil
	}
	_, _, err := c.extensions()
	return c.discovery(), err
}

func (c *Cluster) newDiscovery() aggregated.ResourceManager {
	manager := c.shared.builtins.newDiscovery()
	// The callback holds a lock that a mapper in mid-refresh is waiting for.
	manager.AddInvalidationCallback(func() {
		c.preferred.Store(&preferredResources{})
		go c.mapper.Reset()
	})
	return manager
}

func serveGroups(w http.ResponseWriter, r *http.Request, own additions) {
	manager, err := own.currentDiscovery()
	if err != nil {
		WriteError(w, r, err)
		return
	}
	unaggregated := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		groups, err := legacyGroups(r.Context(), manager)
		writeObject(w, r, &metav1.APIGroupList{Groups: groups}, err)
	})
	aggregated.WrapAggregatedDiscoveryToHandler(unaggregated, manager, manager).ServeHTTP(w, r)
}

func serveGroup(w http.ResponseWriter, r *http.Request, name string, own additions) {
	manager, err := own.currentDiscovery()
	if err != nil {
		WriteError(w, r, err)
		return
	}
	groups, err := legacyGroups(r.Context(), manager)
	if i := slices.IndexFunc(groups, func(group metav1.APIGroup) bool { return group.Name == name }); i >= 0 {
		writeObject(w, r, &groups[i], nil)
	} else if err != nil {
		WriteError(w, r, err)
	} else {
		http.NotFound(w, r)
	}
}

func writeObject(w http.ResponseWriter, r *http.Request, object runtime.Object, err error) {
	if err != nil {
		WriteError(w, r, err)
		return
	}
	responsewriters.WriteObjectNegotiated(legacyscheme.Codecs, negotiation.DefaultEndpointRestrictions,
		schema.GroupVersion{Version: "v1"}, w, r, http.StatusOK, object, false)
}

func legacyGroups(ctx context.Context, manager aggregated.ResourceManager) ([]metav1.APIGroup, error) {
	groups, err := listGroups(ctx, manager)
	legacy := make([]metav1.APIGroup, len(groups))
	for i, group := range groups {
		legacy[i].Name = group.Name
		for _, version := range slices.Backward(group.Versions) {
			legacy[i].PreferredVersion = metav1.GroupVersionForDiscovery{GroupVersion: group.Name + "/" + version.Version, Version: version.Version}
			legacy[i].Versions = slices.Insert(legacy[i].Versions, 0, legacy[i].PreferredVersion)
		}
	}
	return legacy, err
}

// listGroups asks over HTTP, the only way that a manager can be read.
func listGroups(ctx context.Context, manager aggregated.ResourceManager) ([]discoveryv2.APIGroupDiscovery, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, "/apis", nil)
	if err != nil {
		return nil, err
	}
	r.Header.Set("Accept", discovery.AcceptV2)
	response := serveInProcess(manager, r, func() {})
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("discovery answered with status %d", response.StatusCode)
	}
	var list discoveryv2.APIGroupDiscoveryList
	err = json.NewDecoder(response.Body).Decode(&list)
	return list.Items, err
}

// preferredResources spares an idle tenant the garbage collector's discovery. Each change replaces it with an empty one.
type preferredResources struct{ lists []*metav1.APIResourceList }

// resources is discovery for the controllers. It is never empty, which would
// make the namespace controller end the process.
type resources struct {
	discovery.ServerResourcesInterface
	cluster *Cluster
}

func (r resources) ServerPreferredResources() (lists []*metav1.APIResourceList, err error) {
	if known := r.cluster.preferred.Load(); known != nil && known.lists != nil {
		return known.lists, nil
	} else if r.cluster.extended() {
		if lists, err = r.ServerResourcesInterface.ServerPreferredResources(); err == nil {
			r.cluster.preferred.CompareAndSwap(known, &preferredResources{lists})
		}
	}
	if len(lists) == 0 {
		lists = r.cluster.shared.builtins.preferred
	}
	return lists, err
}

func (r resources) ServerPreferredNamespacedResources() ([]*metav1.APIResourceList, error) {
	lists, err := r.ServerPreferredResources()
	namespaced := func(_ string, resource *metav1.APIResource) bool { return resource.Namespaced }
	return discovery.FilteredBy(discovery.ResourcePredicateFunc(namespaced), lists), err
}
