package syncer

import (
	"context"
	"errors"
	"reflect"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// gateways syncs the Gateways of the host's classes, and their routes. Others are for a controller in the tenant.
type gateways struct {
	*Tenant
	api      *hostAPI
	classes  *class[*gatewayv1.GatewayClass]
	informer cache.SharedIndexInformer
}

func (t *Tenant) addGateways(api *hostAPI) {
	g := &gateways{Tenant: t, api: api}
	listClasses := func() client.ObjectList { return &gatewayv1.GatewayClassList{} }
	g.classes = addClass(t, &class[*gatewayv1.GatewayClass]{
		informer: api.add("gatewayclasses."+gatewayv1.GroupName, &gatewayv1.GatewayClass{}, listClasses, nil),
		list:     listClasses,
		writer: func() classWriter[*gatewayv1.GatewayClass] {
			return customWriter[*gatewayv1.GatewayClass]{api.client, func() *gatewayv1.GatewayClass { return &gatewayv1.GatewayClass{} }, true}
		},
		listed: func(c *v1alpha1.Classes) []string { return c.Gateway },
		show: func(host *gatewayv1.GatewayClass, meta metav1.ObjectMeta) *gatewayv1.GatewayClass {
			return &gatewayv1.GatewayClass{ObjectMeta: meta, Spec: gatewayv1.GatewayClassSpec{ControllerName: host.Spec.ControllerName}, Status: host.Status}
		},
	})
	g.informer = api.add("gateways."+gatewayv1.GroupName, &gatewayv1.Gateway{}, func() client.ObjectList { return &gatewayv1.GatewayList{} }, cache.Indexers{})
	addHostnameUsers(t, g.informer, g.translateGateway, copies[*gatewayv1.Gateway]{
		update: func(have, want *gatewayv1.Gateway) {
			have.Spec.GatewayClassName, have.Spec.Listeners = want.Spec.GatewayClassName, want.Spec.Listeners
		},
		pull: func(ctx context.Context, gateway, host *gatewayv1.Gateway) error {
			return pullStatus(ctx, api, gateway, func(g *gatewayv1.Gateway) *gatewayv1.GatewayStatus { return &g.Status }, translate.GatewayStatus(gateway, host))
		},
	})
	addSecretUser(t, g.informer, translate.GatewaySecrets)

	addRoutes(g, "httproutes", func() client.ObjectList { return &gatewayv1.HTTPRouteList{} }, (*translate.Tenant).HTTPRoute,
		func(r *gatewayv1.HTTPRoute) routeParts {
			return routeParts{r.Spec.ParentRefs, r.Spec.Hostnames, &r.Status.RouteStatus, translate.ListHTTPRouteServices(r)}
		},
		func(have, want *gatewayv1.HTTPRoute) { have.Spec = want.Spec })
	addRoutes(g, "grpcroutes", func() client.ObjectList { return &gatewayv1.GRPCRouteList{} }, (*translate.Tenant).GRPCRoute,
		func(r *gatewayv1.GRPCRoute) routeParts {
			return routeParts{r.Spec.ParentRefs, r.Spec.Hostnames, &r.Status.RouteStatus, translate.ListGRPCRouteServices(r)}
		},
		func(have, want *gatewayv1.GRPCRoute) { have.Spec = want.Spec })
}

// translateGateway returns nil for a class that is not the host's.
func (g *gateways) translateGateway(ctx context.Context, gateway *gatewayv1.Gateway) (*gatewayv1.Gateway, error) {
	if isGranted, err := g.classes.isGranted(ctx, string(gateway.Spec.GatewayClassName)); err != nil || !isGranted {
		return nil, err
	}
	host, err := g.translator().Gateway(gateway)
	return host, refusal(err)
}

// addHostnameUsers admits, syncs and withdraws a Gateway API kind. translateObject, which takes the place of c.copyOf, reserves no hostnames.
func addHostnameUsers[V any, T pointerTo[V]](t *Tenant, informer cache.SharedIndexInformer, translateObject func(context.Context, T) (T, error), c copies[T]) *mirror[T] {
	c.copyOf = func(ctx context.Context, object, _ T) (T, error) {
		host, err := translateObject(ctx, object)
		if host == nil || err != nil {
			return nil, err
		}
		hostnames, _ := hostNamesOf(host)
		return host, t.warden().ClaimHostNames(ctx, NameClaim{Names: hostnames, Routes: true})
	}
	m := addCopies(t, informer, c)
	m.withdraws = true
	m.admit = func(ctx context.Context, written *custom, dryRun bool) error {
		if !informer.HasSynced() {
			return nil // The first sync checks it, and records an Event.
		}
		object := T(new(V))
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(written.Object, object); err != nil {
			return err
		}
		host, err := translateObject(ctx, object)
		if _, isStarting := errors.AsType[quiet](err); isStarting {
			return nil
		} else if host == nil || err != nil {
			return err
		}
		return t.admitWithHostnames(ctx, object, host, dryRun)
	}
	return m
}

// admitGatewayAPIObject accepts any other custom resource. The served versions of a Gateway API kind have one schema.
func (t *Tenant) admitGatewayAPIObject(ctx context.Context, object *custom, dryRun bool) error {
	kind := object.GroupVersionKind()
	if kind.Group != gatewayv1.GroupName {
		return nil
	}
	goType := t.host.Client.Scheme().KnownTypes(schema.GroupVersion(gatewayv1.GroupVersion))[kind.Kind]
	if goType == nil {
		return nil
	}
	for _, mirror := range t.mirrors[reflect.PointerTo(goType)] {
		if err := mirror.admitCustom(ctx, object, dryRun); err != nil {
			return err
		}
	}
	return nil
}

type routeParts struct {
	parents   []gatewayv1.ParentReference
	hostnames []gatewayv1.Hostname
	status    *gatewayv1.RouteStatus
	services  []string
}

func addRoutes[V any, T pointerTo[V]](g *gateways, resource string, list func() client.ObjectList,
	copyOf func(*translate.Tenant, T, []gatewayv1.ParentReference) (T, error), parts func(T) routeParts, update func(have, want T),
) {
	informer := g.api.add(resource+"."+gatewayv1.GroupName, T(new(V)), list, nil)
	translateRoute := func(ctx context.Context, route T) (T, error) {
		if !g.informer.HasSynced() {
			return nil, errNotSynced()
		}
		parents, err := g.hostParents(ctx, route, parts(route).parents)
		if err != nil || len(parents) == 0 {
			return nil, err
		}
		host, err := copyOf(g.translator(), route, parents)
		return host, refusal(errors.Join(err, g.translator().CheckHosts(translate.RouteHosts(parts(route).hostnames)), g.checkBackends(route.GetNamespace(), parts(route).services)))
	}
	routes := addHostnameUsers(g.Tenant, informer, translateRoute, copies[T]{
		update: update,
		pull: func(ctx context.Context, route, host T) error {
			parents, err := g.hostParents(ctx, route, parts(route).parents)
			if err != nil {
				return err
			}
			status := translate.RouteStatus(route, host, parents, *parts(host).status)
			return pullStatus(ctx, g.api, route, func(r T) *gatewayv1.RouteStatus { return parts(r).status }, status)
		},
	})
	watchBackends(g.Tenant, informer, routes, func(route T) []string { return parts(route).services })
	g.watch(g.informer, func(before, after client.Object) {
		if before == nil || after == nil || before.GetGeneration() != after.GetGeneration() {
			for _, route := range informer.GetStore().List() {
				g.queue.add(routes, cache.MetaObjectToName(route.(T)))
			}
		}
	})
}

// hostParents are those of a route's parents that are on the host, and that take it.
func (g *gateways) hostParents(ctx context.Context, route client.Object, refs []gatewayv1.ParentReference) (parents []gatewayv1.ParentReference, _ error) {
	for _, ref := range refs {
		name, isGateway := translate.Parent(route, ref)
		gateway := lookup[*gatewayv1.Gateway](g.informer, name)
		if !isGateway || gateway == nil {
			continue
		}
		isGranted, err := g.classes.isGranted(ctx, string(gateway.Spec.GatewayClassName))
		if err != nil {
			return nil, err
		}
		if isGranted && translate.Admits(gateway, ref, route.GetNamespace(), g.namespaceLabels(route.GetNamespace())) {
			parents = append(parents, ref)
		}
	}
	return parents, nil
}

// listRouteHostnames returns none for a Gateway tenant's route that has been withdrawn from all its parents.
func listRouteHostnames(parents []gatewayv1.ParentReference, hostnames []gatewayv1.Hostname) []string {
	isAttached := func(ref gatewayv1.ParentReference) bool { return !translate.IsWithdrawnName(string(ref.Name)) }
	if len(parents) > 0 && !slices.ContainsFunc(parents, isAttached) {
		return nil
	}
	return translate.RouteHosts(hostnames)
}

// hostNamesOf lists the host names that an object on the host takes, if it is of a kind that can.
func hostNamesOf(object client.Object) (names []string, ok bool) {
	switch object := object.(type) {
	case *networkingv1.Ingress:
		if translate.IsWithdrawnIngress(object) {
			return nil, true
		}
		return translate.IngressHosts(object), true
	case *gatewayv1.HTTPRoute:
		return listRouteHostnames(object.Spec.ParentRefs, object.Spec.Hostnames), true
	case *gatewayv1.GRPCRoute:
		return listRouteHostnames(object.Spec.ParentRefs, object.Spec.Hostnames), true
	case *gatewayv1.TLSRoute:
		return listRouteHostnames(object.Spec.ParentRefs, object.Spec.Hostnames), true
	case *gatewayv1.Gateway:
		// The host's own Gateways often listen for a whole domain that tenants share.
		return translate.GatewayHosts(object), translate.Origin(object).Name != ""
	case *unstructured.Unstructured:
		return translate.CustomHosts(object), true
	default:
		return nil, false
	}
}
