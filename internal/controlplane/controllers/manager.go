package controllers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/controller-manager/pkg/informerfactory"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/pki"
)

// workers is how many objects a controller handles at once. Its calls stay in the
// process, so more would add goroutines and little speed.
const workers = 2

// Environment is one tenant's cluster, as its controllers see it.
type Environment struct {
	Config    *rest.Config
	Client    kubernetes.Interface
	Metadata  metadata.Interface
	Informers informers.SharedInformerFactory
	// EveryKind has informers for custom and aggregated resources too.
	EveryKind informerfactory.InformerFactory
	Resources discovery.ServerResourcesInterface
	Mapper    meta.ResettableRESTMapper
	Identity  pki.Identity
	// Construct keeps events from a controller until its constructor has returned.
	Construct func(func() error) error
	// Fail stops the cluster.
	Fail func(error)
	// GetLimits returns the tenant's current limits.
	GetLimits func() v1alpha1.Limits

	graphOnce    sync.Once
	graphBuilder *garbagecollector.GraphBuilder
}

// runner is a controller that has been built.
type runner interface {
	Run(ctx context.Context, workers int)
}

type runnerFunc func(ctx context.Context, workers int)

func (f runnerFunc) Run(ctx context.Context, workers int) { f(ctx, workers) }

type controller struct {
	name string
	// needs has the built-in resources, any of which starts it. With none, any resource does.
	needs []string
	build func(context.Context, *Environment) (runner, error)
}

func all() []controller {
	return slices.Concat(workloads(), networking(), lifecycle(), policy(), identity(), storage(), scheduling())
}

// These are for Use, beside the kinds.
const (
	// Deletion says that something is being deleted, which may take the garbage collector.
	Deletion = "deletion"
	// OwnScheduler says that the tenant places its own pods.
	OwnScheduler = "own-scheduler"
)

// Manager starts one tenant's controllers.
type Manager struct {
	env      *Environment
	building sync.Mutex

	mu            sync.Mutex
	used, started []string
}

// NewManager returns a manager that runs nothing yet.
func NewManager(env *Environment) *Manager { return &Manager{env: env} }

// Use starts the controllers of a kind, builtin/RESOURCE or custom/RESOURCE, to
// run until ctx ends. It does not block.
func (m *Manager) Use(ctx context.Context, kind string) {
	// The syncer shows every tenant these, and they have no owners.
	resource := strings.TrimPrefix(kind, "builtin/")
	isClass := resource == "storageclasses.storage.k8s.io" || resource == "ingressclasses.networking.k8s.io"
	m.mu.Lock()
	defer m.mu.Unlock()
	if slices.Contains(m.used, kind) {
		return
	}
	m.used = append(m.used, kind)
	for _, c := range all() {
		needed := len(c.needs) == 0 && !isClass || slices.Contains(c.needs, resource)
		if needed && !slices.Contains(m.started, c.name) {
			m.started = append(m.started, c.name)
			go m.run(ctx, c)
		}
	}
}

func (m *Manager) run(ctx context.Context, c controller) {
	defer utilruntime.HandleCrashWithContext(ctx)
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithName(c.name))
	var built runner
	err := m.env.Construct(func() (err error) {
		// Constructors add an index if it is missing, which two at once would both find.
		m.building.Lock()
		defer m.building.Unlock()
		built, err = c.build(ctx, m.env)
		return err
	})
	if err != nil {
		m.env.Fail(fmt.Errorf("starting the %s controller: %w", c.name, err))
		return
	}
	// It ends early only if it has recovered from a panic by itself.
	if built.Run(ctx, workers); ctx.Err() == nil {
		m.env.Fail(fmt.Errorf("the %s controller has ended", c.name))
	}
}

func closedChannel() <-chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}
