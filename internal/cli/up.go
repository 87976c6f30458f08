package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/sandbox"
	"github.com/sublet-dev/sublet/internal/server"
)

// upPorts are kept in the directory, because kubeconfigs name them. This is a stored format.
type upPorts struct {
	Host    uint16 `json:"host"`
	Tenants uint16 `json:"tenants"`
}

type upOptions struct {
	dir, tenant string
	ports       upPorts
	verbosity   int
	listener    net.Listener
}

func newUp() *cobra.Command {
	o := &upOptions{}
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Try Sublet on an embedded host, whose pods start no containers",
		Long: `Run a host cluster and the Sublet server on loopback, in the foreground.

The host is upstream's API server, controller manager and scheduler, with simulated
nodes: its pods report Running, but start no containers. DIR/host.kubeconfig is written
when all is ready. Tenants are kept in DIR from one run to the next,
and backed up daily to DIR/backups.`,
		Example: "  sublet up --tenant demo",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	cmd.Flags().StringVar(&o.dir, "dir", "", "directory for all data (default ~/.sublet)")
	cmd.Flags().StringVar(&o.tenant, "tenant", "", "create this tenant unless it exists, and write DIR/NAME.kubeconfig")
	cmd.Flags().Uint16Var(&o.ports.Tenants, "port", 0, "port for every tenant's API (default: the last run's, or a free one)")
	cmd.Flags().Uint16Var(&o.ports.Host, "host-port", 0, "port for the host's API (default: the last run's, or a free one)")
	addVerbosityFlag(cmd, &o.verbosity)
	return cmd
}

func (o *upOptions) run(cmd *cobra.Command) error {
	if err := o.complete(); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	unlock, err := claim(o.dir, o.listen)
	if err != nil {
		return err
	}
	defer unlock()
	ports, err := json.Marshal(o.ports)
	if err := errors.Join(err, os.WriteFile(filepath.Join(o.dir, "ports.json"), ports, 0o600)); err != nil {
		return err
	}
	log, err := os.Create(filepath.Join(o.dir, "server.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	ctx := logTo(cmd.Context(), log, o.verbosity)

	cmd.PrintErrf("Starting the embedded host in %s...\n", o.dir)
	embedded, err := sandbox.Start(ctx, self, filepath.Join(o.dir, "host"), int(o.ports.Host))
	if err == nil {
		defer embedded.Stop()
		err = runServer(embedded.Context(), server.Config{
			Host: embedded.Config, Dir: o.dir, Listener: o.listener, Endpoint: "https://" + o.listener.Addr().String(), DialPod: sandbox.DialPod,
			Backups: server.NewDefaultSchedule(o.dir),
			Ready:   func(ctx context.Context) error { return o.welcome(ctx, cmd, embedded) },
		}, server.Run)
		err = cmp.Or(err, context.Cause(embedded.Context()))
	}
	if ctx.Err() != nil {
		return nil // Ctrl-C is how it is meant to end.
	}
	return err
}

func (o *upOptions) complete() (err error) {
	if o.tenant == "host" {
		return errors.New(`--tenant cannot be "host", whose kubeconfig would replace the host's`)
	}
	if err := checkName(o.tenant); o.tenant != "" && err != nil {
		return err
	}
	if o.dir == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return fmt.Errorf("%w; pass --dir", err)
		}
		o.dir = filepath.Join(home, ".sublet")
	}
	o.dir, err = filepath.Abs(o.dir)
	return err
}

// listen settles both ports. It keeps the tenants' open, and leaves the host's to the host.
func (o *upOptions) listen() error {
	var last upPorts
	content, err := os.ReadFile(filepath.Join(o.dir, "ports.json"))
	if err == nil {
		err = json.Unmarshal(content, &last)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("reading ports.json in %s: %w", o.dir, err)
	}
	open := func(port *uint16, last uint16, flag string) (net.Listener, error) {
		listener, err := listen(onLoopback(cmp.Or(*port, last)), flag)
		if err == nil {
			*port = listener.Addr().(*net.TCPAddr).AddrPort().Port()
		}
		return listener, err
	}
	probe, err := open(&o.ports.Host, last.Host, "--host-port")
	if err != nil {
		return err
	}
	o.listener, err = open(&o.ports.Tenants, last.Tenants, "--port")
	return errors.Join(err, probe.Close())
}

func (o *upOptions) welcome(ctx context.Context, cmd *cobra.Command, embedded *sandbox.Host) error {
	next := "sublet create team-a\n  kubectl create deployment web --image=nginx --replicas=3\n  kubectl get pods\n  sublet disconnect"
	var first string
	if o.tenant != "" {
		path := filepath.Join(o.dir, o.tenant+".kubeconfig")
		if err := o.firstTenant(ctx, cmd, embedded, path); err != nil {
			return err
		}
		first = fmt.Sprintf("\nTenant %s is ready. In another terminal:\n\n  kubectl --kubeconfig %s get namespaces\n", o.tenant, shellQuote(path))
	}
	path := filepath.Join(o.dir, "host.kubeconfig")
	if err := refreshKubeconfig(path, embedded.Kubeconfig); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	say(cmd, `Sublet is up. Its nodes are simulated: pods report Running, but start no containers.
%s
To create tenants, in another terminal:

  export KUBECONFIG=%s
  %s

Ctrl-C stops it. Tenants are kept for the next run.`, first, shellQuote(path), next)
	return nil
}

func (o *upOptions) firstTenant(ctx context.Context, cmd *cobra.Command, embedded *sandbox.Host, path string) error {
	h, err := newHost(sandbox.ContextName, embedded.Config)
	if err != nil {
		return err
	}
	tenant, err := h.tenants.Create(ctx, &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: o.tenant}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		tenant, err = h.tenant(ctx, o.tenant)
	}
	if err != nil {
		return err
	}
	if err := h.await(cmd, tenant, time.Minute, isReady); err != nil {
		return err
	}
	_, config, err := h.kubeconfig(ctx, o.tenant)
	if err != nil {
		return err
	}
	return clientcmd.WriteToFile(*config, path)
}

// refreshKubeconfig keeps the contexts that the user has added, and replaces the
// file whole: scripts wait for it to appear.
func refreshKubeconfig(path string, host *clientcmdapi.Config) error {
	config, err := clientcmd.LoadFromFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		config, err = clientcmdapi.NewConfig(), nil
	}
	if err != nil {
		return err
	}
	merge(config, host)
	config.CurrentContext = cmp.Or(config.CurrentContext, host.CurrentContext)
	if err := clientcmd.WriteToFile(*config, path+".new"); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// shellQuote makes a path safe to paste into a shell.
func shellQuote(text string) string {
	if regexp.MustCompile(`^[\w./-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
