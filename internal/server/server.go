package server

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/front"
	"github.com/sublet-dev/sublet/internal/replicas"
	"github.com/sublet-dev/sublet/internal/store"
	"github.com/sublet-dev/sublet/internal/syncer"
	"github.com/sublet-dev/sublet/internal/tenant"
)

// server is the parts of one process.
type server struct {
	Config
	host     kubernetes.Interface
	live     client.WithWatch
	mgr      manager.Manager
	data     *store.Store
	scratch  string
	entrance *entrance
	front    *front.Front
	monitor  *monitor
	tenants  *tenant.Reconciler
	// replica and peers are nil for the only server of a store.
	replica *replicas.Member
	peers   *front.Link
	// changing keeps restores and rotations of the key apart.
	changing sync.Mutex
}

// Run serves until ctx ends, or until the server cannot go on.
func Run(ctx context.Context, config Config) error {
	var current atomic.Pointer[monitor]
	if current.Store(newMonitor()); config.Monitor != nil {
		defer config.Monitor.Close()
		go serveMonitor(config.Monitor, current.Load)
	}
	for joined := false; ; current.Store(newMonitor()) {
		s := &server{Config: config, monitor: current.Load()}
		err := s.run(ctx)
		// Replicas that start together race to make the same Secrets.
		if joined = joined || s.tenants != nil; ctx.Err() != nil || !s.isReplica() || !joined && !apierrors.IsAlreadyExists(err) {
			return err
		}
		// A container that exits is restarted ever more slowly.
		klog.FromContext(ctx).Error(err, "This replica has given up its tenants, and will join again")
		_ = config.Listener.Close()
		time.Sleep(replicas.Renewal)
		if config.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", config.Listener.Addr().String()); err != nil {
			return err
		}
	}
}

func (s *server) run(ctx context.Context) (err error) {
	if err := s.begin(); err != nil {
		return err
	}
	if err := applyCRDs(ctx, s.Host); err != nil {
		return err
	}
	if err := cmp.Or(ensureSystemNamespace(ctx, s.host), applyProtection(ctx, s.host)); err != nil {
		return err
	}
	if err := s.openStore(ctx, metav1.ObjectMeta{Namespace: v1alpha1.SystemNamespace, Name: v1alpha1.StoreKeySecret, Finalizers: []string{keyFinalizer}}); err != nil {
		return err
	}
	defer s.data.Close()
	if s.entrance, err = newEntrance(ctx, s.Config, s.host); err != nil {
		return err
	}
	s.newFront(ctx, s.entrance.certificate)
	defer func() { _ = s.front.Close() }()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	if err := s.assemble(ctx); err != nil {
		return err
	}
	if s.replica != nil {
		defer s.replica.Leave(ctx)
	}
	return s.serve(ctx, group, s.tenants, v1alpha1.SystemNamespace, s.open)
}

// begin readies the host's client and the directory.
func (s *server) begin() (err error) {
	s.Address = cmp.Or(s.Address, netip.MustParseAddrPort(s.Listener.Addr().String()).Addr())
	s.Host, s.scratch = rest.CopyConfig(s.Host), filepath.Join(s.Dir, "scratch")
	// The host's own flow control decides; a limit here would let one tenant delay the rest.
	s.Host.QPS, s.Host.UserAgent, s.Host.WarningHandler = -1, "sublet", rest.NoWarnings{}
	s.Host.Wrap(syncer.PaceWrites)
	if s.host, err = kubernetes.NewForConfig(s.Host); err != nil {
		return err
	}
	if s.isReplica() {
		s.replica = replicas.New(replicas.Config{Host: s.host, Name: s.Replica, Address: s.listening()})
		s.Host.Wrap(func(next http.RoundTripper) http.RoundTripper { return fenced{next, s.replica} })
	}
	return cmp.Or(os.RemoveAll(s.scratch), os.Mkdir(s.scratch, 0o700))
}

func (s *server) newFront(ctx context.Context, common func() (*tls.Certificate, error)) {
	// Failed handshakes are not errors: anyone can cause them.
	s.front = front.New(common, s.monitor.count, slog.NewLogLogger(logr.ToSlogHandler(klog.FromContext(ctx)), slog.LevelInfo))
	if s.replica != nil {
		s.front.Fence = s.replica.Check
	}
}

// serve calls opened once the tenants answer, and returns once they can write no more. namespace holds the store's epoch.
func (s *server) serve(ctx context.Context, group *errgroup.Group, tenants *tenant.Reconciler, namespace string, opened func(context.Context, *errgroup.Group)) error {
	epochs := &epochTracker{server: s, namespace: namespace}
	if err := epochs.advance(ctx); err != nil {
		return err
	}
	tenants.SetRollback(epochs.rollback)
	defer tenants.StopAll()
	group.Go(func() error {
		epochs.run(ctx, tenants.Leads)
		return nil
	})
	context.AfterFunc(ctx, func() {
		s.monitor.ready.Store(false)
		_ = s.Listener.Close()
	})
	group.Go(func() error { return s.data.Run(ctx) })
	group.Go(func() error { return s.mgr.Start(ctx) })
	group.Go(func() error {
		// Until then connections wait in the listener's backlog, and are not refused.
		select {
		case <-tenants.Settled():
		case <-ctx.Done():
			return nil
		}
		group.Go(func() error {
			if err := s.front.ServeAll(s.Listener); ctx.Err() == nil {
				return fmt.Errorf("serving on %s: %w", s.Listener.Addr(), err)
			}
			return nil
		})
		opened(ctx, group)
		s.monitor.ready.Store(ctx.Err() == nil)
		return s.Ready(ctx)
	})
	return group.Wait()
}

func (s *server) open(ctx context.Context, group *errgroup.Group) {
	if s.InCluster {
		go s.entrance.follow(ctx, s.live, s.mgr.GetClient(), s.tenants.ReconcileAll)
	}
	group.Go(func() error {
		s.backUpOnSchedule(ctx)
		return nil
	})
	s.describe(ctx, s.mgr.GetClient())
}
