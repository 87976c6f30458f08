package controlplane

import (
	"context"
	"errors"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"
	"k8s.io/apiserver/pkg/util/proxy"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/core"
	serviceregistry "k8s.io/kubernetes/pkg/registry/core/service"
	"k8s.io/kubernetes/pkg/registry/core/service/ipallocator"
	servicestore "k8s.io/kubernetes/pkg/registry/core/service/storage"
)

func (s *Shared) serviceStorage(slices proxy.EndpointSliceGetter, pods servicestore.PodStorage, transport http.RoundTripper) (
	*servicestore.REST, *servicestore.StatusREST, *serviceregistry.ProxyREST, error,
) {
	family := core.IPFamily(s.ipFamily)
	addresses := map[core.IPFamily]ipallocator.Interface{family: placeholderIPs{}}
	return servicestore.NewREST(s.storage, family, addresses, &placeholderPorts{}, slices, pods, transport)
}

// hostAllocated is upstream's Service storage with addresses and node ports from
// the host. Upstream's hooks decide what to allocate and leave placeholders, which
// the host then replaces.
type hostAllocated struct{ *servicestore.REST }

// reservationKey holds a Service's addresses for a whole request, since upstream ends
// an update's hook before the write and runs it again on a conflict.
type reservationKey struct{}

func allocateOnHost(services *servicestore.REST) hostAllocated {
	// The hooks get no options: on a dry run upstream would bypass the placeholders.
	beginCreate, beginUpdate := services.BeginCreate, services.BeginUpdate
	services.BeginCreate = func(ctx context.Context, object runtime.Object, options *metav1.CreateOptions) (registry.FinishFunc, error) {
		finish, err := beginCreate(ctx, object, &metav1.CreateOptions{})
		if err != nil {
			return nil, err
		}
		return finish, reserve(ctx, object.(*core.Service), dryrun.IsDryRun(options.DryRun))
	}
	services.BeginUpdate = func(ctx context.Context, object, old runtime.Object, options *metav1.UpdateOptions) (registry.FinishFunc, error) {
		finish, err := beginUpdate(ctx, object, old, &metav1.UpdateOptions{})
		if err != nil || !needsReservation(object.(*core.Service), old.(*core.Service)) {
			return finish, err
		}
		object.(*core.Service).UID = old.(*core.Service).UID // An update may leave it out.
		return finish, reserve(ctx, object.(*core.Service), dryrun.IsDryRun(options.DryRun))
	}
	return hostAllocated{services}
}

func (h hostAllocated) Create(ctx context.Context, object runtime.Object, validate rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	held := &reservation{}
	defer held.end()
	return h.REST.Create(context.WithValue(ctx, reservationKey{}, held), object, validate, options)
}

func (h hostAllocated) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, validateCreate rest.ValidateObjectFunc,
	validateUpdate rest.ValidateObjectUpdateFunc, allowCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	held := &reservation{}
	defer held.end()
	return h.REST.Update(context.WithValue(ctx, reservationKey{}, held), name, update, validateCreate, validateUpdate, allowCreate, options)
}

// needsReservation reports whether an update asks for an address or a node port
// that the Service does not hold yet.
func needsReservation(service, old *core.Service) bool {
	if old.Spec.ClusterIP == "" && service.Spec.ClusterIP != "" {
		return true
	}
	held := nodePorts(old)
	return slices.ContainsFunc(nodePorts(service), func(port int32) bool { return port != 0 && !slices.Contains(held, port) })
}

func nodePorts(service *core.Service) []int32 {
	ports := []int32{service.Spec.HealthCheckNodePort}
	for _, port := range service.Spec.Ports {
		ports = append(ports, port.NodePort)
	}
	return ports
}

func reserve(ctx context.Context, service *core.Service, dryRun bool) error {
	c, err := clusterFrom(ctx)
	if err != nil {
		return err
	}
	held, ok := ctx.Value(reservationKey{}).(*reservation)
	if !ok {
		return apierrors.NewInternalError(errors.New("a Service was written outside a create or an update"))
	}
	held.end()
	wanted := &corev1.Service{}
	if err := legacyscheme.Scheme.Convert(service.DeepCopy(), wanted, nil); err != nil {
		return err
	}
	clearPlaceholders(wanted)
	release, err := c.host.ReserveService(ctx, wanted, dryRun)
	if err != nil {
		return err
	}
	held.keep(release)
	service.Spec.ClusterIP, service.Spec.ClusterIPs = wanted.Spec.ClusterIP, wanted.Spec.ClusterIPs
	service.Spec.HealthCheckNodePort = wanted.Spec.HealthCheckNodePort
	for i, port := range wanted.Spec.Ports {
		service.Spec.Ports[i].NodePort = port.NodePort
	}
	return nil
}
