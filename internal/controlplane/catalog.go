package controlplane

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"slices"

	discoveryv2 "k8s.io/api/apidiscovery/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/discovery"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/restmapper"
	aggregatorserver "k8s.io/kube-aggregator/pkg/apiserver"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	kubeserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
	"k8s.io/metrics/pkg/apis/metrics"
)

// catalog describes the built-in APIs, once for all tenants.
type catalog struct {
	discovery aggregated.ResourceManager
	groups    []discoveryv2.APIGroupDiscovery
	// versions has each served group and version, and each group with no version.
	versions  map[schema.GroupVersion]bool
	preferred []*metav1.APIResourceList
	mapper    meta.RESTMapper
	// resources has the resource of each kind.
	resources map[schema.GroupKind]schema.GroupResource
	// cached has the resources that client-go has a type for, in their preferred version.
	cached map[reflect.Type]cachedResource
}

type cachedResource struct {
	example  runtime.Object
	resource schema.GroupVersionResource
}

func newCatalog(ctx context.Context, server *genericserver.GenericAPIServer) (*catalog, error) {
	c := &catalog{discovery: server.AggregatedDiscoveryGroupManager, versions: map[schema.GroupVersion]bool{}, cached: map[reflect.Type]cachedResource{}}
	c.resources = map[schema.GroupKind]schema.GroupResource{}
	var err error
	if c.groups, err = listGroups(ctx, c.discovery); err != nil {
		return nil, err
	}
	c.versions[corev1.SchemeGroupVersion] = true
	for _, group := range c.groups {
		c.versions[schema.GroupVersion{Group: group.Name}] = true
		for _, version := range group.Versions {
			c.versions[schema.GroupVersion{Group: group.Name, Version: version.Version}] = true
		}
	}
	c.prioritize(c.discovery)

	config := loopbackConfig(nil)
	client, err := discovery.NewDiscoveryClientForConfigAndClient(config, &http.Client{Transport: handlerTransport{server.UnprotectedHandler()}})
	if err != nil {
		return nil, err
	}
	resources, resourcesErr := restmapper.GetAPIGroupResources(client)
	c.mapper = restmapper.NewDiscoveryRESTMapper(resources)
	c.preferred, err = client.ServerPreferredResources()
	if err := errors.Join(resourcesErr, err); err != nil {
		return nil, err
	}
	for _, list := range c.preferred {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			return nil, err
		}
		for _, resource := range list.APIResources {
			c.resources[version.WithKind(resource.Kind).GroupKind()] = version.WithResource(resource.Name).GroupResource()
			example, err := clientscheme.Scheme.New(version.WithKind(resource.Kind))
			// Other libraries add kinds to client-go's scheme. events.k8s.io is a view of the core group's Events.
			if err == nil && legacyscheme.Scheme.Recognizes(version.WithKind(resource.Kind)) && slices.Contains(resource.Verbs, "watch") && version.Group != "events.k8s.io" {
				c.cached[reflect.TypeOf(example)] = cachedResource{example, version.WithResource(resource.Name)}
			}
		}
	}
	return c, nil
}

// newDiscovery returns a copy of the built-in discovery that a tenant can add to.
func (c *catalog) newDiscovery() aggregated.ResourceManager {
	manager := aggregated.NewResourceManager("apis")
	manager.SetGroups(c.groups)
	c.prioritize(manager)
	return manager
}

func (c *catalog) prioritize(manager aggregated.ResourceManager) {
	for version, priority := range c.priorities() {
		manager.SetGroupVersionPriority(metav1.GroupVersion(version), int(priority.Group), int(priority.Version))
	}
}

// priorities ranks the built-in groups above CRDs. Upstream exports only part of its table.
func (c *catalog) priorities() map[schema.GroupVersion]kubeserver.APIServicePriority {
	known := kubeserver.DefaultGenericAPIServicePriorities()
	known[schema.GroupVersion(aggregatorserver.APIRegistrationGroupVersion)] = kubeserver.APIServicePriority{Group: 20001}
	known[schema.GroupVersion{Group: "apps", Version: "v1"}] = kubeserver.APIServicePriority{Group: 17800, Version: 15}
	priorities := map[schema.GroupVersion]kubeserver.APIServicePriority{}
	for version := range c.versions {
		if priority, ok := known[version]; ok {
			priorities[version] = priority
		} else if version.Group == metrics.GroupName && version.Version != "" {
			priorities[version] = kubeserver.APIServicePriority{Group: 100, Version: 100} // As a metrics server registers itself.
		} else if version.Version != "" {
			priorities[version] = kubeserver.APIServicePriority{Group: 17100, Version: 15}
		}
	}
	return priorities
}

// IsBuiltin reports whether every tenant has an API group.
func (s *Shared) IsBuiltin(group string) bool {
	return group == "" || s.builtins.versions[schema.GroupVersion{Group: group}]
}

// ResourceOf finds the resource of a built-in kind.
func (s *Shared) ResourceOf(kind schema.GroupKind) (resource schema.GroupResource, ok bool) {
	resource, ok = s.builtins.resources[kind]
	return resource, ok
}
