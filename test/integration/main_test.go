// Package integration tests Sublet on the host of "sublet up". It needs only Go.
package integration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"k8s.io/utils/clock"

	"github.com/sublet-dev/sublet/internal/cli"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/sandbox"
	"github.com/sublet-dev/sublet/internal/server"
	. "github.com/sublet-dev/sublet/test/harness"
)

// shared serves the tests that do not stop a server.
var shared *world //nolint:gochecknoglobals // TestMain can hand tests nothing else.

// TestMain lets the test binary stand in for the sublet program, which saves linking that too.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-test.") && os.Args[1] != serverCommand {
		os.Exit(cli.Main(os.Args[1:]))
	}
	klog.SetLoggerWithOptions(logr.Discard(), klog.ContextualLogger(true))
	if os.Getenv("SUBLET_TEST_LOG") != "" {
		klog.SetLoggerWithOptions(textlogger.NewLogger(textlogger.NewConfig()).V(1), klog.ContextualLogger(true))
	}
	controlplane.PrepareProcess()
	if len(os.Args) == 4 && os.Args[1] == serverCommand {
		fmt.Fprintln(os.Stderr, runServerProcess(os.Args[2], os.Args[3]))
		os.Exit(1)
	}
	var err error
	if shared, err = newWorld(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := shared.close(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// program is the sublet program. Under the race detector a plain build is much faster.
func program() string {
	self, _ := os.Executable()
	return cmp.Or(os.Getenv("SUBLET_BIN"), self)
}

// world is a host, and a server for it in this process.
type world struct {
	*Cluster
	dir     string
	host    *sandbox.Host
	address string
	clock   *shiftedClock
	stop    func() error
	// configure, if set, changes the next server's settings.
	configure func(*server.Config)
	// listeners has the tests' own servers, by the simulated pod address that each stands for.
	listeners sync.Map
}

func newWorld() (*world, error) {
	w := &world{address: "127.0.0.1:0", clock: &shiftedClock{}}
	dir, dirErr := os.MkdirTemp("", "sublet-test")
	port, err := FreePort("127.0.0.1")
	if err := errors.Join(dirErr, err); err != nil {
		return nil, err
	}
	w.dir = dir
	if w.host, err = sandbox.Start(context.Background(), program(), filepath.Join(dir, "host"), port); err != nil {
		return nil, err
	}
	if w.Cluster, err = Connect(w.host.Config); err != nil {
		return nil, err
	}
	return w, w.serve("data")
}

// ownWorld is for a test that stops the server or changes the whole host.
func ownWorld(t *testing.T) *world {
	t.Helper()
	w, err := newWorld()
	Must(t, err)
	t.Cleanup(func() { Must(t, w.close()) })
	return w
}

func (w *world) serve(data string) error {
	unlock, err := server.LockDir(filepath.Join(w.dir, data))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", w.address)
	if err != nil {
		cancel()
		return err
	}
	w.address = listener.Addr().String()
	ready, ended := make(chan struct{}), make(chan error, 1)
	announce := sync.OnceFunc(func() { close(ready) }) // A replica can join again.
	config := server.Config{
		Host: rest.CopyConfig(w.host.Config), Dir: filepath.Join(w.dir, data), Listener: listener, Endpoint: "https://" + w.address,
		DialPod: w.dialPod, Clock: w.clock,
		Ready: func(context.Context) error { announce(); return nil },
	}
	if w.configure != nil {
		w.configure(&config)
	}
	go func() {
		err := server.Run(ctx, config)
		unlock() // A test may start the next server as soon as stop returns.
		ended <- err
	}()
	w.stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	select {
	case <-ready:
		return nil
	case err := <-ended:
		ended <- listener.Close()
		return err
	}
}

func (w *world) close() error {
	err := w.stop()
	w.host.Stop()
	return errors.Join(err, os.RemoveAll(w.dir))
}

// dialPod leads a simulated pod's address to a test's listener, and nowhere else.
func (w *world) dialPod(ctx context.Context, network, address string) (net.Conn, error) {
	listener, ok := w.listeners.Load(address)
	if !ok {
		return sandbox.DialPod(ctx, network, address)
	}
	return new(net.Dialer).DialContext(ctx, network, listener.(string))
}

// shiftedClock runs at the real rate, from a time that a test can move.
type shiftedClock struct {
	clock.RealClock
	mu    sync.Mutex
	shift time.Duration
	// trap, if set, makes the next reading from a function of that name panic.
	trap string
}

func (c *shiftedClock) panicIn(function string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trap = function
}

func (c *shiftedClock) set(shift time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.shift = shift
}

func (c *shiftedClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.trap != "" && strings.Contains(string(debug.Stack()), c.trap) {
		c.trap = ""
		panic("the test's clock is broken")
	}
	return time.Now().Add(c.shift)
}

func (c *shiftedClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }
