package gateway

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/dns"
	"github.com/sublet-dev/sublet/internal/translate"
)

// Holdings is what a tenant has been given on the host.
type Holdings struct {
	// Settings have a view that knows the namespaces.
	Settings *translate.Tenant
	// Namespaces are ready for use. They have the tenant's names.
	Namespaces []string
	// Walled are those that have their NetworkPolicies.
	Walled []string
	// Emptied has the resourceVersions of the namespaces whose last object has gone.
	Emptied []string
	// CRDs are the tenant's own, under the host's names. HostCRDs are those that the admin allows.
	CRDs, HostCRDs []extensionsv1.CustomResourceDefinition
}

// state is one reading of a tenant's Holdings. It does not change.
type state struct {
	*translate.Tenant
	namespaces, walled []string
	// emptied is the newest of those that there have been.
	emptied uint64
	crds    []*extensionsv1.CustomResourceDefinition
	// hostGroups are those of the host's CRDs, which keep their names.
	hostGroups []string
	// replaced is closed when there is a newer state.
	replaced chan struct{}
}

func (s *state) has(namespace string) bool {
	_, found := slices.BinarySearch(s.namespaces, namespace)
	return found
}

func (s *state) crd(name string) *extensionsv1.CustomResourceDefinition {
	for _, crd := range s.crds {
		if crd.Name == name {
			return crd
		}
	}
	return nil
}

func (s *state) isOwnCRD(name string) bool {
	crd := s.crd(name)
	return crd != nil && !slices.Contains(s.hostGroups, crd.Spec.Group)
}

func (s *state) isHostCRD(name string) bool { return s.crd(name) != nil && !s.isOwnCRD(name) }

// Tenant is one tenant's view of the host.
type Tenant struct {
	*Gateway
	// Facade serves the tenant's API, and Zone its DNS.
	Facade *controlplane.Facade
	Zone   *dns.Zone

	state  atomic.Pointer[state]
	ca     []byte
	names  names
	tokens func() authenticator.Token
	pace   *rate.Limiter
	room   room
	// history lets watches across namespaces resume.
	history watchHistory
	// needWalls has the namespaces whose first pod is waiting, and knock asks for Configure.
	needWalls sync.Map
	knock     func()
	// watches counts those that are open on the host, and creating the namespaces and CRDs on their way there.
	watches, creating atomic.Int32
}

// Open starts a tenant's view, which lasts until ctx ends. knock asks for new Holdings, and start is as for a Facade.
func (g *Gateway) Open(ctx context.Context, config controlplane.Config, settings *translate.Tenant, knock func(), start func(*controlplane.Cluster, *translate.Tenant) error) (_ *Tenant, err error) {
	t := &Tenant{Gateway: g, knock: knock, ca: config.Identity.CA.Cert, names: newNames(), pace: rate.NewLimiter(settings.WriteRate())}
	t.tokens = sync.OnceValue(t.newTokens)
	started, err := t.expireEarlierWatches(ctx, settings.HostNamespace)
	if err != nil {
		return nil, err
	}
	t.state.Store(&state{Tenant: settings, emptied: started, replaced: make(chan struct{})})
	if t.Zone, err = dns.NewZone(settings.Spec.Network.ClusterDomain, t.names.namespaces, t.names.services, t.names.slices); err != nil {
		return nil, err
	}
	t.Facade = g.Shared.NewFacade(ctx, config, &settings.Spec, t, func(c *controlplane.Cluster) error { return start(c, t.state.Load().Tenant) })
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tenants[settings.View.ID] = t
	context.AfterFunc(ctx, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.tenants[settings.View.ID] == t {
			delete(g.tenants, settings.View.ID)
		}
	})
	return t, nil
}

// Configure brings the view up to date. Calls must not overlap.
func (t *Tenant) Configure(ctx context.Context, holdings Holdings) error {
	old, settings := t.state.Load(), holdings.Settings
	next := &state{Tenant: settings, namespaces: slices.Sorted(slices.Values(holdings.Namespaces)), walled: holdings.Walled, emptied: old.emptied, replaced: make(chan struct{})}
	for _, version := range holdings.Emptied {
		next.emptied = max(next.emptied, revision(version))
	}
	for _, crd := range holdings.CRDs {
		crd.Name, _ = settings.View.Group(crd.Name)
		crd.Spec.Group, _ = settings.View.Group(crd.Spec.Group)
		next.crds = append(next.crds, &crd)
	}
	for _, crd := range holdings.HostCRDs {
		// The tenant's own come first, or its objects would be out of its reach.
		if !slices.ContainsFunc(holdings.CRDs, func(own extensionsv1.CustomResourceDefinition) bool {
			return own.Spec.Group == settings.View.HostGroup(crd.Spec.Group)
		}) {
			next.crds, next.hostGroups = append(next.crds, &crd), append(next.hostGroups, crd.Spec.Group)
		}
	}
	limit, burst := settings.WriteRate()
	t.pace.SetLimit(limit)
	t.pace.SetBurst(burst)
	t.state.Store(next)
	close(old.replaced)

	err := t.Facade.Configure(&settings.Spec)
	for _, name := range next.namespaces {
		if !old.has(name) || !equality.Semantic.DeepEqual(old.Spec, next.Spec) || !old.Network.Equal(next.Network) {
			t.untended.Add(next.View.HostNamespace(name))
			err = errors.Join(err, t.learnNames(ctx, name))
		}
	}
	for _, name := range old.namespaces {
		if !next.has(name) {
			err = errors.Join(err, t.names.forget(name))
		}
	}
	return err
}

// settleWait is how long a request waits for the view to show its own write.
const settleWait = 15 * time.Second

// await returns once the state is as wanted, or has had its time.
func (t *Tenant) await(ctx context.Context, wanted func(*state) bool) {
	timeout := time.After(settleWait)
	for s := t.state.Load(); !wanted(s); s = t.state.Load() {
		select {
		case <-s.replaced:
		case <-timeout:
			return
		case <-ctx.Done():
			return
		}
	}
}

// NeedsWalls reports whether a pod has been asked for in a namespace that had no NetworkPolicies.
func (t *Tenant) NeedsWalls(namespace string) bool {
	_, needs := t.needWalls.Load(namespace)
	return needs
}

// awaitWalls reports whether a namespace can take pods.
func (t *Tenant) awaitWalls(ctx context.Context, namespace string) bool {
	isWalled := func(s *state) bool { return slices.Contains(s.walled, namespace) }
	if !isWalled(t.state.Load()) {
		t.needWalls.Store(namespace, true)
		t.knock()
		t.await(ctx, isWalled)
	}
	return isWalled(t.state.Load())
}

// CRDs implements controlplane.Elsewhere.
func (t *Tenant) CRDs() []*extensionsv1.CustomResourceDefinition { return t.state.Load().crds }

// revision orders resourceVersions. It is zero for an empty one.
func revision(version string) uint64 {
	number, _ := strconv.ParseUint(version, 10, 64)
	return number
}
