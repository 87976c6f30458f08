package syncer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

// These functions apply revoked grants to host objects that no running syncer looks after.
// The tenant keeps its own objects, from which its syncer recreates the host's. None of them holds data.

// forEachHostObject calls visit with each object of list's kind that the syncer has made in namespace, and that is not being deleted.
func forEachHostObject[T client.Object](ctx context.Context, from client.Reader, namespace string, list client.ObjectList, visit func(T) error) error {
	if err := from.List(ctx, list, client.InNamespace(namespace), client.HasLabels{translate.NameKey}); err != nil {
		return err
	}
	var errs []error
	err := meta.EachListItem(list, func(item runtime.Object) error {
		// Controllers pass an object's labels on to what they make from it.
		host := item.(T)
		if origin := translate.Origin(host); host.GetDeletionTimestamp() == nil && host.GetName() == translate.Name(origin.Namespace, origin.Name) {
			errs = append(errs, visit(host))
		}
		return nil
	})
	return errors.Join(append(errs, err)...)
}

// WithdrawWhileAsleep applies the grants in settings to the host objects of a sleeping tenant.
func (s *Syncer) WithdrawWhileAsleep(ctx context.Context, settings *translate.Tenant) error {
	err := errors.Join(
		s.deleteEndpointSlices(ctx, s.host.Client, settings.HostNamespace), // An earlier release left them when it put the tenant to sleep.
		s.withdrawIngresses(ctx, settings), s.withdrawLoadBalancers(ctx, settings), s.WithdrawGateways(ctx, settings), s.withdrawCustomResources(ctx, settings),
	)
	if err != nil {
		return fmt.Errorf("applying revoked grants in the host namespace %s: %w", settings.HostNamespace, err)
	}
	return nil
}

func (s *Syncer) withdrawIngresses(ctx context.Context, settings *translate.Tenant) error {
	classes := &networkingv1.IngressClassList{}
	if err := s.host.Client.List(ctx, classes); err != nil {
		return err
	}
	return forEachHostObject(ctx, s.host.Client, settings.HostNamespace, &networkingv1.IngressList{}, func(host *networkingv1.Ingress) error {
		updated, class := host.DeepCopy(), translate.IngressClass(host)
		settings.ApplyAnnotationGrants(&updated.ObjectMeta)
		// A standalone cluster that may not read classes knows only those of its running syncer.
		isDefault := translate.IngressClasses(classes.Items).IsDefault(class) || s.standIns.makesUp(classes) && class == s.standIns.defaultIngress
		if !settings.Syncs(v1alpha1.SyncIngresses) || !translate.Grants(settings.Spec.Classes.Ingress, class, isDefault) ||
			settings.CheckIngressSpec(host) != nil || settings.CheckIngressRestrictions(settings.SelectTenantAnnotations(updated.Annotations)) != nil {
			return deleteCopy(ctx, s.host.Live, host)
		}
		return s.updateIfChanged(ctx, host, updated)
	})
}

func (s *Syncer) withdrawLoadBalancers(ctx context.Context, settings *translate.Tenant) error {
	return forEachHostObject(ctx, s.host.Client, settings.HostNamespace, &corev1.ServiceList{}, func(host *corev1.Service) error {
		updated := host.DeepCopy()
		settings.ApplyAnnotationGrants(&updated.ObjectMeta)
		if host.Spec.Type == corev1.ServiceTypeLoadBalancer && settings.CheckHostLoadBalancer(updated) != nil {
			translate.WithdrawLoadBalancer(updated)
		}
		return s.updateIfChanged(ctx, host, updated)
	})
}

func (s *Syncer) updateIfChanged(ctx context.Context, host, updated client.Object) error {
	if equality.Semantic.DeepEqual(host, updated) {
		return nil
	}
	return client.IgnoreNotFound(s.host.Live.Update(ctx, updated))
}

// WithdrawGateways deletes the host Gateways and routes that settings does not grant. A running syncer does so
// itself, unless spec.classes.gateway is empty: it then does not watch these kinds.
func (s *Syncer) WithdrawGateways(ctx context.Context, settings *translate.Tenant) (err error) {
	if s.host.Only != "" { // A standalone cluster has no Gateway API.
		return nil
	}
	classes := settings.Spec.Classes.Gateway
	for plural, kind := range map[string]watched{
		"gateways":   {&gatewayv1.Gateway{}, &gatewayv1.GatewayList{}, true},
		"httproutes": {&gatewayv1.HTTPRoute{}, &gatewayv1.HTTPRouteList{}, true},
		"grpcroutes": {&gatewayv1.GRPCRoute{}, &gatewayv1.GRPCRouteList{}, true},
	} {
		if len(classes) == 0 && slices.Contains(settings.Spec.HostCRDs, plural+"."+gatewayv1.GroupName) {
			continue // They are synced by a rule.
		}
		if s.isKnownAbsent(kind.example) {
			continue
		}
		kindErr := forEachHostObject(ctx, s.host.Client, settings.HostNamespace, kind.list, func(host client.Object) error {
			hostnames, _ := hostNamesOf(host)
			gateway, isGateway := host.(*gatewayv1.Gateway)
			hasClass := len(classes) > 0 && (!isGateway || translate.Grants(classes, string(gateway.Spec.GatewayClassName), false))
			if hasClass && settings.CheckHosts(hostnames) == nil && settings.GrantsRouteAnnotations(host) {
				return nil
			}
			return deleteCopy(ctx, s.host.Live, host)
		})
		if meta.IsNoMatchError(kindErr) {
			s.absentKinds.Set(reflect.TypeOf(kind.example), nil, time.Minute)
			continue
		}
		err = errors.Join(err, kindErr)
	}
	return err
}

// isKnownAbsent spares each reconcile a discovery request on a host that lacks the kind of example.
func (s *Syncer) isKnownAbsent(example client.Object) bool {
	_, wasAbsent := s.absentKinds.Get(reflect.TypeOf(example))
	s.handlersMu.Lock()
	defer s.handlersMu.Unlock()
	return wasAbsent && s.handlers[watchedKind{Type: reflect.TypeOf(example)}] == nil
}

func (s *Syncer) withdrawCustomResources(ctx context.Context, settings *translate.Tenant) (err error) {
	for _, kind := range settings.Sharing.Kinds {
		if !kind.Synced || kind.Fault != "" || translate.IsSnapshotCRD(kind.CRD.Name) {
			continue
		}
		err = errors.Join(err, forEachHostObject(ctx, s.host.Live, settings.HostNamespace, kind.List(), func(host *custom) error {
			if settings.GrantsCustom(host) {
				return nil
			}
			return deleteCopy(ctx, s.host.Live, host)
		}))
	}
	return err
}
