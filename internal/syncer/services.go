package syncer

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/translate"
)

// hostBalancerCondition says that a Service's address came from the host, and so goes when that does.
const hostBalancerCondition = "sublet.dev/HostLoadBalancer"

func (t *Tenant) addServices() {
	informer := t.core.Services().Informer()
	t.services = addMirror(t, copies[*corev1.Service]{
		copyOf: func(ctx context.Context, service, _ *corev1.Service) (*corev1.Service, error) {
			if service.Spec.Type == corev1.ServiceTypeLoadBalancer && !t.translator().GetsLoadBalancer(service) {
				grants := map[string]string{"": "loadBalancers", v1alpha1.SharedClass: "sharedLoadBalancers"}
				if grant := grants[ptr.Deref(service.Spec.LoadBalancerClass, "")]; grant != "" {
					t.warn(ctx, service, "LoadBalancerNotAllowed", "It stays pending until the host's admin sets spec.network."+grant+" on the Tenant. Its cluster IP and node ports work.")
				}
			}
			if err := t.translator().CheckLoadBalancer(service); err != nil {
				t.warn(ctx, service, "LoadBalancerNotAllowed", "It stays pending: "+err.Error())
			}
			return t.translator().Service(service), nil
		},
		update: func(have, want *corev1.Service) { have.Spec = want.Spec },
		// The host cannot move a node port between a port and the health check in one step.
		prepare: translate.WithoutHealthPort,
		pull: func(ctx context.Context, service, host *corev1.Service) error {
			// Otherwise the status is for a controller in the tenant to write.
			fromHost := t.translator().GetsLoadBalancer(service) || meta.IsStatusConditionTrue(service.Status.Conditions, hostBalancerCondition)
			if !fromHost || equality.Semantic.DeepEqual(service.Status.LoadBalancer, host.Status.LoadBalancer) {
				return nil
			}
			service = service.DeepCopy()
			service.Status.LoadBalancer = host.Status.LoadBalancer
			meta.RemoveStatusCondition(&service.Status.Conditions, hostBalancerCondition)
			if len(host.Status.LoadBalancer.Ingress) > 0 {
				meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{Type: hostBalancerCondition, Status: metav1.ConditionTrue, Reason: "Provisioned"})
			}
			_, err := t.client().CoreV1().Services(service.Namespace).UpdateStatus(ctx, service, metav1.UpdateOptions{})
			return err
		},
	}.mirror(t, informer))
	t.watch(informer, func(before, after client.Object) {
		if name := cache.MetaObjectToName(either(after, before)); !controlplane.IsSystemService(name) {
			t.queue.add(t.services, name)
		}
		t.sharedChanged(translate.KindService, either(after, before))
	})
}

func (t *Tenant) admitService(ctx context.Context, service *corev1.Service) error {
	settings := t.translator()
	if err := settings.CheckLoadBalancer(service); err != nil || !settings.GetsLoadBalancer(service) {
		return err
	}
	warnOfDroppedAnnotations(ctx, settings.ListDroppedAnnotations(service))
	if err := translate.CheckLoadBalancerIP(service, lookup[*corev1.Service](t.core.Services().Informer(), cache.MetaObjectToName(service))); err != nil {
		return err
	}
	if service.Spec.LoadBalancerIP != "" {
		warning.AddWarning(ctx, "", "spec.loadBalancerIP is ignored: the host chooses the load balancer's address")
	}
	return nil
}

// ReserveService implements controlplane.Host. The reservation is the host copy
// itself, which selects no new pod until the tenant's write has gone through. Once
// it is released the usual sync completes it or takes it back, also after a crash.
func (t *Tenant) ReserveService(ctx context.Context, service *corev1.Service, dryRun bool) (func(), error) {
	ctx = withPace(ctx, t.pace)
	name := cache.MetaObjectToName(service)
	want := t.translator().Service(service)
	if want == nil {
		return func() {}, nil
	}
	stored := lookup[*corev1.Service](t.core.Services().Informer(), name)
	switch system := controlplane.IsSystemService(name); {
	case system && (stored == nil || stored.UID != service.UID):
		return nil, apierrors.NewAlreadyExists(corev1.Resource("services"), name.Name)
	case system:
		return nil, apierrors.NewForbidden(corev1.Resource("services"), name.Name, errors.New("the API server manages this Service's address"))
	}
	unlock, err := t.locks.acquire(ctx, item{t.services, name})
	if err != nil {
		return nil, err
	}
	release := func() {
		// The host's cache may not show the reservation yet.
		_, err := t.services.syncFrom(context.WithoutCancel(ctx), t.host.Live, name)
		if unlock(); err != nil {
			t.queue.add(t.services, name)
		}
	}
	if dryRun {
		release = unlock
	}
	if err := t.reserve(ctx, service, want, dryRun); err != nil {
		release()
		return nil, err
	}
	return release, nil
}

func (t *Tenant) reserve(ctx context.Context, service, want *corev1.Service, dryRun bool) error {
	name := cache.MetaObjectToName(service)
	if stored := lookup[*corev1.Service](t.core.Services().Informer(), name); stored != nil && stored.UID != service.UID {
		return apierrors.NewAlreadyExists(corev1.Resource("services"), name.Name)
	}
	have, err := t.services.get(ctx, t.host.Live, name)
	if err != nil {
		return t.hostError(ctx, "services", service, err)
	}
	want.Spec.Selector = nil
	to := t.host.Live
	if have != nil && translate.OriginUID(have) == service.UID {
		want.Spec.Selector = have.Spec.Selector
	} else if have != nil { // Left by a Service that has just been deleted.
		if err := deleteCopy(ctx, to, have); err != nil {
			return t.hostError(ctx, "services", service, err)
		}
		have = nil
	}
	if dryRun {
		to = client.NewDryRunClient(to)
	}
	if have, err = t.services.write(ctx, to, have, want); err != nil {
		return t.hostError(ctx, "services", service, err)
	}
	translate.TakeAllocation(service, have)
	return nil
}
