package tenant

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/dns"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/syncer"
	"github.com/sublet-dev/sublet/internal/translate"
)

// instance is what runs in this process for one Tenant. Only that Tenant's reconcile touches it.
type instance struct {
	uid      types.UID
	api, dns *front.Socket

	// These are set once the tenant's addresses are known, and last through sleep.
	addresses    [2]endpoint
	life         context.Context
	end          context.CancelFunc
	door         *door
	resolver     *dns.Server
	auditLog     *auditLog
	provisioning provisioning
	// suspended says that the pods of a tenant that is asleep are off the host.
	asleep, suspended bool

	// These are set while the cluster runs.
	fixed   fixed
	cluster *controlplane.Cluster
	syncer  *syncer.Tenant
	zone    *dns.Zone
	// claimsWatchDone is the Done channel of the cluster whose claims reportLostClaims watches.
	claimsWatchDone <-chan struct{}

	// pod is a Dedicated tenant's, in the shared server, which then has no ports for it.
	pod *remotePod
	// view is a Gateway tenant's. shown is its syncer, which starts with the first request that needs one.
	view  *gateway.Tenant
	shown atomic.Pointer[syncer.Tenant]
}

func (r *Reconciler) running(name string) *instance {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.instances[name]
}

// stop returns once the tenant can write no more, to the store or to the host.
func (r *Reconciler) stop(name string) {
	r.mu.Lock()
	i := r.instances[name]
	delete(r.instances, name)
	r.mu.Unlock()
	if i == nil {
		return
	}
	if i.door != nil {
		i.end()
		if i.stopCluster(false); i.view != nil {
			i.view.Facade.Wait()
		}
		_ = i.auditLog.Close() // It holds nothing back.
	}
	if i.api != nil {
		i.api.Close()
		i.dns.Close()
	}
}

// StopAll stops every tenant. Call it once the manager has stopped.
func (r *Reconciler) StopAll() {
	r.mu.Lock()
	names := slices.Collect(maps.Keys(r.instances))
	r.mu.Unlock()
	for _, name := range names {
		r.stop(name)
	}
}

func (s *scope) openPorts(context.Context) error {
	if s.isDedicated() {
		s.record.API.Port, s.record.DNS.Port = translate.OwnAPIPort, translate.OwnDNSPort
	}
	if s.instance = s.running(s.tenant.Name); s.instance == nil {
		i := &instance{uid: s.tenant.UID}
		if err := s.listen(i); err != nil {
			return err
		}
		s.mu.Lock()
		s.instance, s.instances[s.tenant.Name] = i, i
		s.mu.Unlock()
	}
	if s.instance.api != nil {
		s.record.API.Port, s.record.DNS.Port = s.instance.api.Port, s.instance.dns.Port
	}
	return nil
}

func (s *scope) listen(i *instance) (err error) {
	if s.delegates(s.tenant) {
		return nil
	}
	if i.api, err = s.ports.Listen(string(i.uid), s.record.API.Port); err != nil {
		return err
	}
	if i.dns, err = s.ports.Listen(string(i.uid), s.record.DNS.Port); err != nil {
		i.api.Close()
	}
	return err
}

// openDoor starts answering on the tenant's ports.
func (s *scope) openDoor(ctx context.Context) error {
	i, name, identity, queue := s.instance, s.tenant.Name, s.record.Identity, s.queue
	addresses := [2]endpoint{s.record.API, s.record.DNS}
	if i.door != nil && i.addresses == addresses && reflect.DeepEqual(i.door.identity, identity) {
		return nil
	}
	if i.door != nil { // Each connection so far has been made under the old ones.
		s.stop(name)
		if err := s.openPorts(ctx); err != nil {
			return err
		}
		if i = s.instance; [2]endpoint{s.record.API, s.record.DNS} != addresses {
			return errors.New("restarting, since its ports have been taken")
		}
	}
	i.life, i.end = context.WithCancel(s.lifeOf(name))
	i.addresses, i.resolver = addresses, &dns.Server{Resolvers: s.Resolvers}
	i.auditLog = newAuditLog(s.AuditDir, s.tenant)
	i.asleep = isAsleep(s.tenant)
	i.door = &door{identity: s.record.Identity, clock: s.Clock, asleep: i.asleep, knock: func() { queue.Add(request(name)) }}
	s.instructDoor()
	route := &front.Route{Context: i.life, Handler: i.door, Certificate: s.servingCertificate(s.tenant, s.record).TLS}
	if s.delegates(s.tenant) {
		s.linkPod()
		s.Front.Add(name, route, nil)
		return nil
	}
	s.Front.Add(name, route, i.api.TCP)
	i.resolver.Serve(i.life, i.dns.UDP, i.dns.TCP)
	return nil
}

func (r *Reconciler) servingCertificate(tenant *v1alpha1.Tenant, of *record) *pki.Renewing {
	identity, hosts := of.Identity, append([]string{
		front.ServerName(tenant.Name), of.API.ClusterIP.String(),
		"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc." + tenant.Spec.Network.ClusterDomain,
	}, r.OwnHosts...)
	return pki.NewRenewing(r.Clock, func(now time.Time) (pki.Pair, error) { return identity.Server(hosts, now) })
}

func (r *Reconciler) lifeOf(name string) context.Context {
	return klog.NewContext(r.life, klog.FromContext(r.life).WithValues("tenant", name))
}
