package tenant

import (
	"context"
	"errors"
	"maps"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/translate"
)

func (s *scope) isGateway() bool { return s.tenant.Spec.Mode == v1alpha1.ModeGateway }

func (s *scope) gatewayPhases() []phase {
	return []phase{s.ensureWebhooks, s.ensureFirstNamespaces, s.findHostServices, s.findCRDs, s.saveRecord, s.openDoor, s.openView, s.ensureKubeconfig, s.refuseSleep}
}

// ensureFirstNamespaces makes the usual four, with the Services of the API and DNS in them.
func (s *scope) ensureFirstNamespaces(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	settings, names := s.settings(), controlplane.SystemNamespaces()
	s.namespaces = make([]corev1.Namespace, len(names))
	group.Go(func() error { return s.ensureClusterQuota(ctx, settings) })
	for i, name := range names {
		group.Go(func() error {
			namespace, err := s.ensureOwnNamespace(ctx, settings.View.HostNamespace(name), func(namespace *corev1.Namespace) { settings.MarkViewNamespace(namespace, name) })
			switch s.namespaces[i] = *namespace; {
			case err != nil || namespace.DeletionTimestamp != nil:
			case name == metav1.NamespaceDefault:
				return s.exposeAPI(ctx, metav1.ObjectMeta{Namespace: namespace.Name, Name: "kubernetes"})
			case name == metav1.NamespaceSystem:
				return s.exposeDNS(ctx, metav1.ObjectMeta{Namespace: namespace.Name, Name: "kube-dns"})
			}
			return err
		})
	}
	return group.Wait()
}

func (s *scope) ensureClusterQuota(ctx context.Context, settings *translate.Tenant) error {
	released, err := s.sumReleasedVolumes(ctx, settings.View)
	if err != nil {
		return err
	}
	// The host's quota counts claims, so it is lowered by the volumes that have none.
	hard := s.getEffectiveQuota()
	maps.Copy(hard, quotav1.Mask(quotav1.SubtractWithNonNegativeResult(hard, released), quotav1.Intersection(quotav1.ResourceNames(hard), quotav1.ResourceNames(released))))
	made, err := ensure(ctx, s, &v1alpha1.ClusterResourceQuota{ObjectMeta: metav1.ObjectMeta{Name: gateway.QuotaName(settings)}}, func(quota *v1alpha1.ClusterResourceQuota) error {
		quota.Spec = v1alpha1.ClusterResourceQuotaSpec{NamespaceSelector: *settings.View.HostSelector(&metav1.LabelSelector{}), Hard: v1alpha1.Quota(maps.Clone(hard))}
		// The two Services that Sublet has made are counted, and are not the tenant's.
		for _, key := range []corev1.ResourceName{corev1.ResourceServices, "count/services"} {
			if limit, ok := quota.Spec.Hard[key]; ok {
				quota.Spec.Hard[key] = *resource.NewQuantity(limit.Value()+2, resource.DecimalSI)
			}
		}
		return nil
	})
	s.usage = made.Status.QuotaUsage
	return err
}

// openView starts the tenant's view of the host, or brings it up to date.
func (s *scope) openView(ctx context.Context) (err error) {
	i := s.instance
	if i.view == nil {
		hostSyncer := s.Syncer
		i.view, err = s.Gateway.Open(i.life, s.clusterConfig(), s.settings(), i.door.knock, func(cluster *controlplane.Cluster, settings *translate.Tenant) error {
			shown, err := startSyncer(hostSyncer, settings, cluster)
			i.shown.Store(shown)
			return err
		})
		if err != nil {
			return err
		}
	}
	settings := s.settings()
	s.holdings.Settings = settings
	furnishErr := errors.Join(s.ensureRoles(ctx), s.furnishNamespaces(ctx))
	settings.View = settings.View.Knowing(s.holdings.Namespaces...)
	err = i.view.Configure(ctx, s.holdings)
	if shown := i.shown.Load(); shown != nil {
		err = errors.Join(err, shown.Configure(ctx, settings))
	}
	if err := errors.Join(err, s.probeWebhooks(ctx)); err != nil {
		return err
	}
	s.serveDNS(i.view.Zone)
	i.door.open(i.view.Facade)
	s.instructDoor()
	return furnishErr
}

// probeWebhooks is for a new tenant. While the server starts, it takes no calls.
func (s *scope) probeWebhooks(ctx context.Context) error {
	if s.tenant.Status.HostNamespace != "" {
		return nil
	}
	select {
	case <-s.settled:
		return s.instance.view.Probe(ctx)
	default:
		return errors.New("the server is starting")
	}
}

func (s *scope) refuseSleep(context.Context) error {
	if metav1.HasAnnotation(s.tenant.ObjectMeta, v1alpha1.AsleepAnnotation) {
		return &notReady{v1alpha1.ReasonInvalid, "A Gateway tenant cannot sleep, and is still running. Take off the annotation " + v1alpha1.AsleepAnnotation + "."}
	}
	return nil
}
