package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/syncer"
	"github.com/sublet-dev/sublet/internal/tenant"
	"github.com/sublet-dev/sublet/internal/translate"
)

// pod is the process of one Dedicated tenant.
type pod struct {
	*server
	namespace string
	// first are the orders that the process started with.
	first *tenant.Orders
	// upstream is the address of the shared server.
	upstream atomic.Pointer[string]
}

// errRestart ends a pod's process, for a setting that upstream reads only once.
var errRestart = errors.New("restarting, for changed settings of the whole process")

// RunDedicated serves the one tenant that the Secret in a host namespace describes, until ctx ends.
func RunDedicated(ctx context.Context, config Config, namespace string, uid types.UID) (err error) {
	p := &pod{server: &server{Config: config, monitor: newMonitor()}, namespace: namespace}
	if p.Monitor != nil {
		defer p.Monitor.Close()
		go serveMonitor(p.Monitor, func() *monitor { return p.monitor })
	}
	if err := p.begin(); err != nil {
		return err
	}
	if err := p.connect(ctx, func(options *manager.Options) {
		options.Cache.DefaultNamespaces = map[string]cache.Config{namespace: {}}
	}); err != nil {
		return err
	}
	if p.first, _, err = tenant.ReadOrders(ctx, p.live, namespace); err != nil {
		return err
	}
	p.upstream.Store(&p.first.Server)
	if minor := p.first.Tenant.Spec.Dedicated.KubernetesVersion; minor != "" {
		if err := controlplane.Emulate(minor); err != nil {
			return err
		}
	}
	marks := (&translate.Tenant{Name: p.first.Tenant.Name}).Marks()
	if err := p.openStore(ctx, metav1.ObjectMeta{Namespace: namespace, Name: translate.ControlPlaneName + "-key", Labels: marks}); err != nil {
		return err
	}
	defer p.data.Close()
	p.newFront(ctx, p.certificate)
	defer func() { _ = p.front.Close() }()

	group, ctx := errgroup.WithContext(ctx)
	lone, err := p.assemble(ctx, tenant.Pod{Namespace: namespace, UID: uid, Heed: func(orders *tenant.Orders) error {
		p.upstream.Store(&orders.Server)
		if processSettings(orders) != processSettings(p.first) {
			group.Go(func() error { return errRestart })
			<-ctx.Done()
		}
		return ctx.Err()
	}})
	if err != nil {
		return err
	}
	return p.serve(ctx, group, lone.Reconciler, namespace, func(context.Context, *errgroup.Group) {})
}

func processSettings(orders *tenant.Orders) [3]string {
	quota, _ := json.Marshal(orders.DefaultQuota)
	return [3]string{orders.Tenant.Spec.Dedicated.KubernetesVersion, orders.Link, string(quota)}
}

func (p *pod) assemble(ctx context.Context, own tenant.Pod) (_ *tenant.Lone, err error) {
	parts, host := p.tenantConfig(), p.syncerHost()
	endpoint, err := url.Parse(cmp.Or(p.Endpoint, fmt.Sprint("https://127.0.0.1:", v1alpha1.ServerPort)))
	if err != nil {
		return nil, err
	}
	parts.Endpoint = func() tenant.Endpoint {
		return tenant.Endpoint{URL: endpoint.String(), PortForward: p.Endpoint == "", ByPath: net.ParseIP(endpoint.Hostname()) == nil}
	}
	var link *front.Link
	if p.first.Link == "" {
		host.Only, parts.OwnHosts = p.namespace, []string{endpoint.Hostname()}
		parts.ServiceRange, err = p.guessServiceRange(ctx)
	} else {
		link = front.NewLink(p.first.Tenant.Name, p.first.Link, (&net.Dialer{Timeout: time.Second}).DialContext)
		shared := syncer.Remote{Transport: link, Address: func() string { return *p.upstream.Load() }}
		host.Warden, parts.Company, parts.ServiceRange, parts.DefaultQuota = shared, tenant.RemoteCompany(shared), p.first.ServiceRange, p.first.DefaultQuota
	}
	if err != nil {
		return nil, err
	}
	if err := p.addControlPlane(ctx, parts); err != nil {
		return nil, err
	}
	if parts.Syncer, err = syncer.New(ctx, host); err != nil {
		return nil, err
	}
	lone, err := tenant.SetupLone(ctx, p.mgr, *parts, own)
	if err == nil && link != nil {
		p.front.Accept(ctx, link, p.front.Relayed(link, lone.Handler()))
	}
	return lone, err
}

// guessServiceRange is for show: the host allocates. If its range cannot be read, a large one around an address from it stands in.
func (p *pod) guessServiceRange(ctx context.Context) (netip.Prefix, error) {
	known, err := serviceRange(ctx, p.live)
	if !apierrors.IsForbidden(err) {
		return known, err
	}
	service := &corev1.Service{}
	if err := p.live.Get(ctx, client.ObjectKey{Namespace: p.namespace, Name: translate.ControlPlaneName}, service); err != nil {
		return known, err
	}
	address, err := netip.ParseAddr(service.Spec.ClusterIP)
	return netip.PrefixFrom(address, address.BitLen()-20).Masked(), err
}

// certificate is for clients that send no server name.
func (p *pod) certificate() (*tls.Certificate, error) {
	if route := p.front.Local(p.first.Tenant.Name); route != nil {
		return route.Certificate()
	}
	return nil, errors.New("the cluster is not running")
}
