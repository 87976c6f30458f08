package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/quota"
	"github.com/sublet-dev/sublet/internal/sharedlb"
	"github.com/sublet-dev/sublet/internal/syncer"
	"github.com/sublet-dev/sublet/internal/tenant"
)

// assemble builds what serves tenants. None of it runs before the manager starts.
func (s *server) assemble(ctx context.Context) (err error) {
	if err := s.connect(ctx, s.elect); err != nil {
		return err
	}
	// The key exists before the server is ready, so that an install can save it.
	if _, err := s.ensureBackupKeySecret(ctx); err != nil {
		return fmt.Errorf("creating the backup key on the host: %w", err)
	}
	parts := s.tenantConfig()
	parts.InPod, parts.Endpoint, parts.CommonCA = s.InCluster, s.entrance.current, s.entrance.authority.Cert
	parts.Image, parts.PullSecrets, parts.DialPod, parts.Listening, parts.Replica = s.Image, s.PullSecrets, s.DialPod, s.listening(), s.replica
	parts.LinkSecret = func(tenant types.UID) string { return s.entrance.secret("link/" + string(tenant)) }
	if s.replica != nil {
		s.peers = front.NewLink("replicas.server", s.entrance.secret("replicas"), (&net.Dialer{Timeout: time.Second}).DialContext)
	}
	for _, add := range []func(context.Context, *tenant.Config) error{s.surveyHost, s.addControlPlane, s.addHostControllers, s.addSelfService} {
		if err := add(ctx, parts); err != nil {
			return err
		}
	}
	echoPrefix, _ := s.entrance.webhook("echo")
	s.front.Handle(echoPrefix, echo())
	s.front.Handle(AdminPath, s.atLeader(s.adminAPI()))
	if s.tenants, err = tenant.Setup(ctx, s.mgr, *parts); err != nil || s.replica == nil {
		return err
	}
	return s.joinReplicas(ctx, parts.Syncer)
}

func (s *server) connect(ctx context.Context, adapt func(*manager.Options)) (err error) {
	if s.mgr, err = newManager(ctx, s.Host, adapt); err == nil {
		s.live, err = client.NewWithWatch(s.Host, client.Options{HTTPClient: s.mgr.GetHTTPClient(), Scheme: s.mgr.GetScheme(), Mapper: s.mgr.GetRESTMapper()})
	}
	return err
}

// tenantConfig is what the shared server and a Dedicated tenant's pod have in common.
func (s *server) tenantConfig() *tenant.Config {
	return &tenant.Config{
		Client: s.mgr.GetClient(), Live: s.live, Store: s.data, Front: s.front, Clock: s.Clock, Address: s.Address, Resolvers: s.Resolvers,
		HelperImage: cmp.Or(s.HelperImage, DefaultHelperImage), ScratchDir: s.scratch, AuditDir: filepath.Join(s.Dir, "audit"), DefaultQuota: s.DefaultQuota,
	}
}

func (s *server) syncerHost() syncer.Host {
	return syncer.Host{Config: s.Host, Client: s.mgr.GetClient(), Live: s.live, Cache: s.mgr.GetCache(), DialPod: s.DialPod, Clock: s.Clock}
}

// listening is where other processes reach this one.
func (s *server) listening() string {
	return netip.AddrPortFrom(s.Address, netip.MustParseAddrPort(s.Listener.Addr().String()).Port()).String()
}

func (s *server) surveyHost(ctx context.Context, parts *tenant.Config) error {
	version, err := s.host.Discovery().ServerVersion()
	if err != nil {
		return err
	}
	parts.HostVersion = version.GitVersion
	if parts.ServiceRange, err = serviceRange(ctx, s.live); err != nil {
		return err
	}
	if s.Address.Is4() != parts.ServiceRange.Addr().Is4() {
		return fmt.Errorf("the host's Services use %s, so they cannot lead to %s; choose another --advertise-address", parts.ServiceRange, s.Address)
	}
	_, err = s.entrance.locate(ctx, s.live, s.live)
	return err
}

func (s *server) addControlPlane(ctx context.Context, parts *tenant.Config) (err error) {
	parts.DefaultQuota = quota.Merge(builtinQuota(), parts.DefaultQuota)
	if s.Issuer.URL != "" {
		if parts.Company, err = controlplane.NewCompany(ctx, s.Issuer); err != nil {
			return err
		}
	}
	parts.Shared, err = controlplane.NewShared(ctx, parts.ServiceRange, parts.DefaultQuota)
	return err
}

func (s *server) addHostControllers(ctx context.Context, parts *tenant.Config) error {
	prefix, reach := s.entrance.webhook("quota")
	quotas, err := quota.Setup(ctx, s.mgr, quota.Config{Live: s.live, Reach: reach, Clock: s.Clock})
	if err != nil {
		return err
	}
	s.front.Handle(prefix, quotas)
	host := s.syncerHost()
	if s.replica != nil {
		host.AskLeader = syncer.Remote{Transport: s.peers, Address: s.replica.Leader}.ClaimHostNames
	}
	if parts.Syncer, err = syncer.New(ctx, host); err != nil {
		return err
	}
	prefix, reach = s.entrance.webhook("gateway")
	parts.Gateway, err = gateway.Setup(ctx, s.mgr, gateway.Config{
		Host: s.Host, Client: parts.Client, Live: s.live, Shared: parts.Shared, Quotas: quotas, ClaimHostNames: parts.Syncer.ClaimHostNames, Reach: reach,
	})
	if err != nil {
		return err
	}
	s.front.Handle(prefix, s.atLeader(parts.Gateway))
	return sharedlb.Setup(ctx, s.mgr, s.live, s.Clock)
}
