package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/cache"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

func newWhere(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{
		Use: "where [TENANT] TYPE/NAME", Short: "Find a tenant's object on the host, or with no tenant say whose a host object is", Args: cobra.RangeArgs(1, 2),
		Example: `  sublet where team-a pod/web -n production
  sublet where pod/web-production-eev77c3vc5e6 -n sublet-team-a`,
		ValidArgsFunction: k.completeTenants,
	}
	namespace := cmd.Flags().StringP("namespace", "n", metav1.NamespaceDefault, "the object's namespace")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		kind, name, ok := strings.Cut(args[len(args)-1], "/")
		if !ok || kind == "" || name == "" {
			return fmt.Errorf("%q is not of the form TYPE/NAME, such as pod/web", args[len(args)-1])
		}
		h, err := k.host()
		if err != nil {
			return err
		}
		var found string
		if len(args) == 2 {
			found, err = h.whereOnHost(cmd.Context(), args[0], kind, cache.NewObjectName(*namespace, name))
		} else {
			found, err = h.whereInTenant(cmd.Context(), kind, cache.NewObjectName(*namespace, name))
		}
		if err == nil {
			say(cmd, "%s", found)
		}
		return err
	}
	return cmd
}

// find takes a type as kubectl does, and returns the host's object with its resource.
func (h *host) find(ctx context.Context, kind string, name cache.ObjectName) (*metav1.PartialObjectMetadata, schema.GroupResource, error) {
	known := memory.NewMemCacheClient(h.clientset.Discovery())
	resource, err := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(known), known, nil).ResourceFor(schema.ParseGroupResource(kind).WithVersion(""))
	if err != nil {
		return nil, schema.GroupResource{}, h.explain(err)
	}
	objects, err := metadata.NewForConfig(h.config)
	if err != nil {
		return nil, schema.GroupResource{}, err
	}
	object, err := objects.Resource(resource).Namespace(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	return object, resource.GroupResource(), err
}

// asArguments can follow "kubectl get".
func asArguments(resource schema.GroupResource, name cache.ObjectName) string {
	return fmt.Sprintf("%s/%s -n %s", resource, name.Name, name.Namespace)
}

func (h *host) whereOnHost(ctx context.Context, tenantName, kind string, name cache.ObjectName) (string, error) {
	tenant, err := h.tenant(ctx, tenantName)
	if err != nil {
		return "", err
	}
	host := cache.NewObjectName(tenant.HostNamespaceName(), translate.Name(name.Namespace, name.Name))
	kinds := []string{kind}
	if view := translate.NewView(tenant.Name, tenant.UID); tenant.Spec.Mode == v1alpha1.ModeGateway {
		host, kinds = cache.NewObjectName(view.HostNamespace(name.Namespace), name.Name), []string{view.HostGroup(kind), kind}
	}
	for _, kind := range kinds {
		if _, resource, err := h.find(ctx, kind, host); err == nil {
			return asArguments(resource, host), nil
		} else if !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			return "", err
		}
	}
	return "", fmt.Errorf("the host has nothing for %s/%s in the namespace %s of the tenant %s; it may not exist, or be of a kind that stays in the tenant", kind, name.Name, name.Namespace, tenant.Name)
}

func (h *host) whereInTenant(ctx context.Context, kind string, name cache.ObjectName) (string, error) {
	object, resource, err := h.find(ctx, kind, name)
	if err != nil {
		return "", err
	}
	namespace, err := h.core.Namespaces().Get(ctx, name.Namespace, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	tenant, origin := namespace.Labels[v1alpha1.TenantLabel], translate.Origin(object)
	if own := translate.NamespaceName(namespace.Labels); own != "" {
		origin = cache.NewObjectName(own, name.Name)
		resource.Group, _ = translate.NewView(tenant, types.UID(namespace.Annotations[v1alpha1.TenantUIDAnnotation])).Group(resource.Group)
	}
	switch {
	case tenant == "":
		return "", fmt.Errorf("the namespace %s is no tenant's", name.Namespace)
	case origin.Name == "":
		return "", fmt.Errorf("it lies in the host namespace of the tenant %s, but is not a copy of one of its objects", tenant)
	}
	return tenant + " " + asArguments(resource, origin), nil
}
