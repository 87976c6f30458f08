package tenant

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/dns"
	"github.com/sublet-dev/sublet/internal/syncer"
	"github.com/sublet-dev/sublet/internal/translate"
)

// usageDelay lets changes of a tenant's usage share a write of its status.
const usageDelay = time.Second

// fixed is what a cluster must be restarted to change.
type fixed struct {
	scheduler                            v1alpha1.Scheduler
	snapshots, gateways, sharedBalancers bool
}

// run starts the cluster, or stops one that has failed, for the next try to start.
func (s *scope) run(ctx context.Context) (err error) {
	if s.delegates(s.tenant) {
		return s.runPod(ctx)
	}
	if s.asleep {
		return s.sleep(ctx)
	}
	i, spec := s.instance, s.tenant.Spec
	wanted := fixed{spec.Nodes.Scheduler, len(spec.Classes.Snapshot) > 0, len(spec.Classes.Gateway) > 0, spec.Network.SharedLoadBalancers != nil}
	switch {
	case i.cluster == nil || i.fixed != wanted:
		i.stopCluster(false)
		i.fixed, i.suspended = wanted, false
		err = cmp.Or(s.takeBackClaims(ctx), s.start())
	case i.cluster.Context().Err() != nil:
		err = context.Cause(i.cluster.Context())
	default:
		err = errors.Join(i.cluster.Configure(&spec), i.syncer.Configure(ctx, s.settings()))
	}
	if err != nil {
		i.stopCluster(false)
		return fmt.Errorf("running the cluster: %w", err)
	}
	s.serveDNS(i.zone)
	s.usage = i.cluster.Usage()
	return nil
}

func (s *scope) serveDNS(zone *dns.Zone) {
	s.instance.resolver.SetRate(int(s.tenant.Spec.Limits.DNSRate))
	name, hostSyncer, life := s.tenant.Name, s.Syncer, s.life
	s.instance.resolver.IsDenied.Store(new(func(source netip.Addr) bool { return hostSyncer.IsForeignPod(life, name, source) }))
	zone.SetHostServices(s.hostServiceAddresses())
	s.instance.resolver.Zone.Store(zone)
}

// takeBackClaims closes the ports of a tenant that has lost its pool, and whose syncer so no longer knows the kind.
func (s *scope) takeBackClaims(ctx context.Context) error {
	claims := &v1alpha1.SharedLoadBalancerList{}
	if s.tenant.Spec.Network.SharedLoadBalancers != nil || s.lone {
		return nil
	}
	err := s.Client.List(ctx, claims, client.InNamespace(s.tenant.HostNamespaceName()), client.HasLabels{translate.NameKey})
	for _, claim := range claims.Items {
		err = errors.Join(err, client.IgnoreNotFound(s.Client.Delete(ctx, &claim, client.Preconditions{UID: &claim.UID})))
	}
	return err
}

// stopCluster returns once the cluster can write no more, to the store or to the host.
func (i *instance) stopCluster(asleep bool) {
	i.door.close(asleep)
	i.resolver.Zone.Store(nil)
	if i.cluster != nil {
		i.cluster.Stop()
	}
	if i.syncer != nil {
		i.syncer.Wait()
	}
	i.asleep, i.cluster, i.syncer, i.zone = asleep, nil, nil, nil
}

// names is the part of the settings that needs no record.
func (s *scope) names() *translate.Tenant {
	settings := &translate.Tenant{Name: s.tenant.Name, UID: s.tenant.UID, HostNamespace: s.tenant.HostNamespaceName(), Spec: s.tenant.Spec, Standalone: s.isStandalone()}
	if s.isGateway() {
		settings.View = translate.NewView(s.tenant.Name, s.tenant.UID)
	}
	return settings
}

func (s *scope) settings() *translate.Tenant {
	if s.lone && !s.isStandalone() {
		return s.orders.Settings
	}
	server := func(at endpoint) translate.Server {
		return translate.Server{ClusterIP: at.ClusterIP, Target: netip.AddrPortFrom(s.Address, at.Port), InPod: s.InPod, Own: s.isDedicated()}
	}
	settings := s.names()
	settings.Salt = fmt.Sprintf("%x", sha256.Sum256(s.record.Identity.FrontProxyCA.Key))
	settings.API, settings.DNS, settings.HelperImage = server(s.record.API), server(s.record.DNS), s.HelperImage
	settings.HostRanges, settings.HostServices, settings.Sharing = s.perimeter.ranges(), s.hostServices, s.sharing
	settings.Network = s.getNetworkSettings(settings)
	return settings
}

func (s *scope) clusterConfig() controlplane.Config {
	name, queue := s.tenant.Name, s.queue
	return controlplane.Config{
		Space:        s.space,
		Identity:     s.record.Identity,
		Company:      s.Company,
		APIAddress:   s.record.API.ClusterIP,
		DNSAddress:   s.record.DNS.ClusterIP,
		Domain:       s.tenant.Spec.Network.ClusterDomain,
		OwnScheduler: s.names().OwnScheduler(),
		AuditLog:     s.instance.auditLog,
		Called:       s.instance.door.called,
		UsageChanged: func() { queue.AddAfter(request(name), usageDelay) },
		Clock:        s.Clock,
	}
}

func startSyncer(host *syncer.Syncer, settings *translate.Tenant, cluster *controlplane.Cluster) (*syncer.Tenant, error) {
	attached, err := host.Attach(settings, cluster)
	if err == nil {
		err = cluster.Start(attached)
	}
	if err != nil {
		return nil, err
	}
	attached.Start(cluster.Context())
	return attached, nil
}

func (s *scope) start() (err error) {
	i, settings := s.instance, s.settings()
	if i.cluster, err = s.Shared.Open(s.lifeOf(s.tenant.Name), s.clusterConfig(), &settings.Spec); err != nil {
		return err
	}
	if i.syncer, err = startSyncer(s.Syncer, settings, i.cluster); err != nil {
		return err
	}
	core, slices := i.cluster.Informers().Core().V1(), i.cluster.Informers().Discovery().V1().EndpointSlices().Informer()
	if i.zone, err = dns.NewZone(settings.Spec.Network.ClusterDomain, core.Namespaces().Informer().GetStore(), core.Services().Informer().GetIndexer(), slices.GetIndexer()); err != nil {
		return err
	}
	i.door.open(i.cluster)
	context.AfterFunc(i.cluster.Context(), i.door.knock)
	return nil
}
