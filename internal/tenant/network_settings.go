package tenant

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
)

func (s *scope) isOpen() bool { return s.tenant.Spec.Isolation.Network == v1alpha1.NetworkOpen }

// getBoundarySettings is the part of getNetworkSettings that needs no record.
func (s *scope) getBoundarySettings() translate.HostNetwork {
	network := s.perimeter.network.Load()
	if network == nil {
		return translate.HostNetwork{}
	}
	if s.isOpen() {
		return translate.HostNetwork{RestrictOpenEgress: network.restrictOpenEgress, OpenTenants: network.openTenants}
	}
	return network.getIngressSettings(s.names())
}

// getNetworkSettings returns the Network of settings, whose other fields must be set.
func (s *scope) getNetworkSettings(settings *translate.Tenant) translate.HostNetwork {
	network := s.getBoundarySettings()
	if s.isOpen() || s.Address.IsLoopback() {
		return network
	}
	result := ptr.Deref(s.perimeter.probeResult.Load(), probeResult{})
	if !result.Enforced {
		network.PendingMessage = "The pods of an isolated cluster start only once the host is known to enforce NetworkPolicies. " +
			s.Enforcement().Message + " The host's admin can set spec.isolation.network to Open to start them without isolation."
	}
	if result.Late { // Also if enforcement has stopped, or the pods that wait for their policy would start.
		network.StartupChecks = s.selectStartupChecks(settings, result.BlockedTargets)
	}
	return network
}

// selectStartupChecks returns those of targets that the tenant's policies block. If there is none, it falls back to the server's
// own port, which they always block. That proves nothing while the server is down, so a delay comes with it.
func (s *scope) selectStartupChecks(settings *translate.Tenant, targets []string) []string {
	network := s.perimeter.network.Load()
	checks := slices.DeleteFunc(slices.Clone(targets), func(target string) bool {
		if network == nil {
			return true
		}
		if strings.HasPrefix(target, translate.NodeAddress+":") {
			return len(network.nodes) == 0 || slices.ContainsFunc(network.nodes, settings.CanReach)
		}
		// A network plugin sees either the Service's address or that of an endpoint.
		service, err := netip.ParseAddrPort(target)
		return err != nil || len(network.api) == 0 || settings.CanReach(service.Addr()) || slices.ContainsFunc(network.api, settings.CanReach)
	})
	if len(checks) > 0 {
		return checks
	}
	namesServer := slices.ContainsFunc(settings.HostServices, func(service translate.HostService) bool { return service.Namespace == v1alpha1.SystemNamespace })
	if s.isStandalone() || namesServer || settings.CanReach(s.Address) {
		return []string{translate.StartupDelay}
	}
	return []string{translate.StartupDelay, s.Listening}
}

func (s *scope) buildControlPlanePolicy() networkingv1.NetworkPolicySpec {
	settings := s.names()
	settings.Network = s.getBoundarySettings()
	return settings.ControlPlanePolicy()
}

// watchStandaloneNetwork starts what the shared server runs for all tenants: the survey of the host's
// addresses and, once the cluster is isolated, the probe. Both run until the process ends.
func (s *scope) watchStandaloneNetwork(ctx context.Context) error {
	r, placement := s.Reconciler, s.tenant.Spec.Placement
	r.perimeter.probeSite.Store(&probeSite{
		namespace: s.tenant.HostNamespaceName(), labels: labels.Set{v1alpha1.TenantLabel: s.tenant.Name},
		nodeSelector: placement.NodeSelector, tolerations: placement.Tolerations,
	})
	if err := r.loadNetworkState(ctx); err != nil {
		return err
	}
	r.perimeter.standaloneSurvey.Do(func() { go r.pollHostAddresses(r.life, nil) })
	if !s.isOpen() {
		r.perimeter.standaloneProbe.Do(func() {
			go func() { _ = r.watchEnforcement(r.life, 0) }() // It reports its errors in the condition.
		})
	}
	return nil
}
