package tenant

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/translate"
)

// ensure creates or updates one of the host objects that make up a tenant's
// cluster, and writes nothing if it is already right.
func ensure[T client.Object](ctx context.Context, s *scope, blank T, edit func(T) error) (T, error) {
	return ensureMarked(ctx, s, s.names().Marks(), blank, edit)
}

func ensureMarked[T client.Object](ctx context.Context, s *scope, marks labels.Set, blank T, edit func(T) error) (object T, err error) {
	// The cache may be behind this reconciler's own last write.
	for _, with := range []client.Client{s.Client, s.Live} {
		object = blank.DeepCopyObject().(T)
		_, err = controllerutil.CreateOrUpdate(ctx, with, object, func() error {
			object.SetLabels(labels.Merge(object.GetLabels(), marks))
			return edit(object)
		})
		if !apierrors.IsAlreadyExists(err) && !apierrors.IsConflict(err) && !apierrors.IsInvalid(err) {
			break
		}
	}
	if err != nil {
		return object, fmt.Errorf("writing %s on the host: %w", blank.GetName(), err)
	}
	return object, nil
}

// annotate sets an annotation on the host, or with nil takes it off. object becomes the host's answer.
func (r *Reconciler) annotate(ctx context.Context, object client.Object, key string, value *string) error {
	patch, err := v1alpha1.AnnotationPatch(key, value)
	if err != nil {
		return err
	}
	return r.Live.Patch(ctx, object, client.RawPatch(types.MergePatchType, patch))
}

func (s *scope) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: s.tenant.HostNamespaceName(), Name: name}
}

func (s *scope) ensureHostObjects(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := ensure(ctx, s, &corev1.ServiceAccount{ObjectMeta: s.named(translate.WorkloadAccount)}, func(account *corev1.ServiceAccount) error {
			account.AutomountServiceAccountToken = new(false)
			return nil
		})
		return err
	})
	if !s.isStandalone() {
		group.Go(func() error { return s.ensureBackstop(ctx) })
	}
	group.Go(func() error { return s.exposeAPI(ctx, s.named(v1alpha1.APIService)) })
	group.Go(func() error { return s.exposeDNS(ctx, s.named(v1alpha1.DNSService)) })
	return group.Wait()
}

func (s *scope) exposeAPI(ctx context.Context, named metav1.ObjectMeta) error {
	return s.expose(ctx, named, &s.record.API, corev1.ServicePort{Name: "https", Port: 443, Protocol: corev1.ProtocolTCP})
}

func (s *scope) exposeDNS(ctx context.Context, named metav1.ObjectMeta) error {
	return s.expose(ctx, named, &s.record.DNS,
		corev1.ServicePort{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP},
		corev1.ServicePort{Name: "dns-tcp", Port: 53, Protocol: corev1.ProtocolTCP})
}

// ensureBackstop has the host hold the tenant to its quota too. A tenant can make its own
// record of a pod or a claim say that it is over, while the host's copy goes on.
func (s *scope) ensureBackstop(ctx context.Context) error {
	hard := quota.Hosted(s.getEffectiveQuota())
	// With a default limit on these, the host would demand requests of every container.
	maps.DeleteFunc(hard, func(name corev1.ResourceName, _ resource.Quantity) bool {
		_, isOwn := s.tenant.Spec.Quota[name]
		return !isOwn && quota.DemandsFigures(name)
	})
	if s.isDedicated() {
		hard = quotav1.Add(hard, quotav1.Mask(s.controlPlaneShare(), quotav1.ResourceNames(hard)))
	}
	_, err := ensure(ctx, s, &corev1.ResourceQuota{ObjectMeta: s.named(v1alpha1.QuotaName)}, func(backstop *corev1.ResourceQuota) error {
		backstop.Spec = corev1.ResourceQuotaSpec{Hard: hard}
		return nil
	})
	return err
}

func (s *scope) getEffectiveQuota() corev1.ResourceList {
	return quota.Merge(s.DefaultQuota, corev1.ResourceList(s.tenant.Spec.Quota), s.tenant.Spec.Unlimited...)
}

// checkSpec finds what the CRD cannot.
func (s *scope) checkSpec(context.Context) error {
	if err := quota.Check(corev1.ResourceList(s.tenant.Spec.Quota)); err != nil {
		return &notReady{v1alpha1.ReasonInvalid, "spec.quota: " + err.Error()}
	}
	for _, key := range s.tenant.Spec.Unlimited {
		if err := quota.Check(corev1.ResourceList{key: {}}); err != nil {
			return &notReady{v1alpha1.ReasonInvalid, "spec.unlimited: " + err.Error()}
		}
	}
	return s.checkDedicated()
}

// ensureNetworkPolicies keeps the tenant's pods from other tenants' pods, and from their ports on the server.
func (s *scope) ensureNetworkPolicies(ctx context.Context) error {
	return s.ensurePolicies(ctx, s.settings(), s.tenant.HostNamespaceName())
}

func (s *scope) ensurePolicies(ctx context.Context, settings *translate.Tenant, namespace string) error {
	group, ctx := errgroup.WithContext(ctx)
	for name, spec := range settings.DefaultPolicies() {
		group.Go(func() error {
			_, err := ensure(ctx, s, &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}, func(policy *networkingv1.NetworkPolicy) error {
				policy.Spec = spec
				return nil
			})
			return err
		})
	}
	return group.Wait()
}

// expose puts one of the tenant's ports on the server behind a host Service. A
// deleted Service comes back at the address that running pods know, if that is free.
func (s *scope) expose(ctx context.Context, named metav1.ObjectMeta, at *endpoint, ports ...corev1.ServicePort) error {
	name := named.Name
	var slicePorts []discoveryv1.EndpointPort
	for i := range ports {
		ports[i].TargetPort = intstr.FromInt32(int32(at.Port))
		slicePorts = append(slicePorts, discoveryv1.EndpointPort{Name: &ports[i].Name, Protocol: &ports[i].Protocol, Port: new(int32(at.Port))})
	}
	write := func(address netip.Addr) (*corev1.Service, error) {
		return ensure(ctx, s, &corev1.Service{ObjectMeta: named}, func(service *corev1.Service) error {
			if service.UID == "" && address.IsValid() {
				service.Spec.ClusterIP = address.String()
			}
			service.Spec.Ports, service.Spec.Selector = slices.Clone(ports), nil
			if s.isDedicated() {
				service.Spec.Selector, service.Spec.PublishNotReadyAddresses = translate.ControlPlaneLabels(), true
			}
			return nil
		})
	}
	service, err := write(at.ClusterIP)
	if apierrors.IsInvalid(err) {
		service, err = write(netip.Addr{})
	}
	if err != nil {
		return err
	}
	if at.ClusterIP, err = netip.ParseAddr(service.Spec.ClusterIP); err != nil {
		return fmt.Errorf("the host Service %s has no cluster IP; delete it: %w", name, err)
	}
	if s.isDedicated() {
		return nil
	}
	if s.Address.IsLoopback() {
		return nil // The host takes no such endpoint, and only simulated pods go with one.
	}
	_, err = ensure(ctx, s, &discoveryv1.EndpointSlice{ObjectMeta: named}, func(slice *discoveryv1.EndpointSlice) error {
		slice.Labels[discoveryv1.LabelServiceName], slice.Labels[discoveryv1.LabelManagedBy] = name, "sublet.dev"
		slice.AddressType = discoveryv1.AddressType(service.Spec.IPFamilies[0])
		slice.Endpoints = []discoveryv1.Endpoint{{Addresses: []string{s.Address.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}}
		slice.Ports = slicePorts
		return nil
	})
	return err
}
