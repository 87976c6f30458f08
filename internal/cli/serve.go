package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"k8s.io/utils/clock"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/dns"
	"github.com/sublet-dev/sublet/internal/server"
	"github.com/sublet-dev/sublet/internal/store"
	"github.com/sublet-dev/sublet/internal/translate"
)

type serveOptions struct {
	inCluster                           bool
	domain                              string
	metricsPort                         uint16
	backups                             server.Schedule
	issuer                              controlplane.Issuer
	dir, address, endpoint, helperImage string
	debugPort                           uint16
	port                                uint16
	defaultQuota                        map[string]string
	verbosity                           int
	store                               store.External
	replica, image                      string
	pullSecrets                         []string
	// run serves with the finished settings.
	run func(context.Context, server.Config) error
}

func newServe(k *kubeconfigs) *cobra.Command {
	o := &serveOptions{run: server.Run}
	cmd := &cobra.Command{
		Use:     "serve --dir DIR --advertise-address IP",
		Short:   "Serve tenants for the host in the kubeconfig",
		Example: "  sublet serve --dir /var/lib/sublet --advertise-address 192.0.2.10",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if o.backups.Every < time.Second || o.backups.Keep < 1 {
				return errors.New("--backup-every must be 1s or more, and --backup-keep 1 or more")
			}
			if !cmd.Flags().Changed("backup-dir") {
				defaults := server.NewDefaultSchedule(o.dir)
				o.backups.Dir, o.backups.Local = defaults.Dir, defaults.Local
			}
			return o.serve(cmd, k)
		},
	}
	cmd.AddCommand(newServeDedicated(k))
	hostname, _ := os.Hostname() // Without one, the flag must be given.
	cmd.Flags().StringSliceVar(&o.store.Endpoints, "store-endpoints", nil, "URLs of an etcd cluster or of kine, in place of the embedded store; several servers can then share it")
	cmd.Flags().StringVar(&o.store.CAFile, "store-ca-file", "", "authorities to trust for those")
	cmd.Flags().StringVar(&o.store.CertFile, "store-cert-file", "", "client certificate for those")
	cmd.Flags().StringVar(&o.store.KeyFile, "store-key-file", "", "its key")
	cmd.MarkFlagsRequiredTogether("store-cert-file", "store-key-file")
	cmd.Flags().StringVar(&o.replica, "replica", hostname, "this server's lasting name among those that share a store")
	cmd.Flags().StringVar(&o.image, "image", "", "Sublet's image, for Dedicated tenants")
	cmd.Flags().StringSliceVar(&o.pullSecrets, "image-pull-secret", nil, "Secret in "+v1alpha1.SystemNamespace+" for pulling it")
	cmd.Flags().BoolVar(&o.inCluster, "in-cluster", false, "run as the chart's pod, and find the endpoint from its Service")
	cmd.Flags().StringVar(&o.domain, "domain", "", "with --in-cluster, the name that leads to that Service")
	schedule := server.NewDefaultSchedule("DIR")
	cmd.Flags().StringVar(&o.backups.Dir, "backup-dir", schedule.Dir, "directory for scheduled backups, which all replicas must share if it is set; an empty value turns them off")
	cmd.Flags().DurationVar(&o.backups.Every, "backup-every", schedule.Every, "time between those backups")
	cmd.Flags().IntVar(&o.backups.Keep, "backup-keep", schedule.Keep, "how many of them to keep for each tenant")
	o.addFlags(cmd)
	return cmd
}

// newServeDedicated is what a Dedicated tenant's pod runs. Servers of other releases start it, so its flags must stay.
func newServeDedicated(k *kubeconfigs) *cobra.Command {
	o := &serveOptions{inCluster: true}
	cmd := &cobra.Command{
		Use: "dedicated", Short: "Serve the one tenant of a host namespace, as its pod", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return o.serve(cmd, k) },
	}
	namespace, uid := cmd.Flags().String("namespace", "", "the pod's namespace"), cmd.Flags().String("pod-uid", "", "the pod's UID")
	o.run = func(ctx context.Context, config server.Config) error {
		return server.RunDedicated(ctx, config, *namespace, types.UID(*uid))
	}
	o.metricsPort = translate.OwnMetricsPort
	o.addFlags(cmd)
	return cmd
}

func (o *serveOptions) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&o.dir, "dir", "", "directory that holds every tenant's data")
	cmd.Flags().StringVar(&o.address, "advertise-address", "", "address of this machine that the host's pods can reach; the server listens on it")
	cmd.Flags().Uint16Var(&o.port, "port", v1alpha1.ServerPort, "port for every tenant's users")
	cmd.Flags().StringVar(&o.endpoint, "endpoint", "", "URL for kubeconfigs, if users do not reach the server at its address and port")
	cmd.Flags().StringVar(&o.helperImage, "helper-image", server.DefaultHelperImage, "image with sh, awk, hostname and nc, for the full names of pods with a subdomain, and for testing the host's NetworkPolicies")
	cmd.Flags().StringToStringVar(&o.defaultQuota, "default-quota", nil, "limits on the resources that a tenant's quota does not name, such as pods=100,cpu=16, laid over the built-in ones")
	cmd.Flags().Uint16Var(&o.debugPort, "debug-port", 0, "port on loopback for /debug/pprof and /metrics, with no authentication (default: none)")
	cmd.Flags().Uint16Var(&o.metricsPort, "metrics-port", o.metricsPort, "port for /metrics, /livez and /readyz, with no authentication (default: none)")
	cmd.Flags().StringVar(&o.issuer.URL, "oidc-issuer-url", "", "the company's OpenID provider, for Tenants with spec.access.oidc")
	cmd.Flags().StringVar(&o.issuer.ClientID, "oidc-client-id", "", "the audience of its tokens")
	cmd.Flags().StringVar(&o.issuer.UsernameClaim, "oidc-username-claim", "email", "the claim that names the user")
	cmd.Flags().StringVar(&o.issuer.GroupsClaim, "oidc-groups-claim", "groups", "the claim that lists the user's groups")
	cmd.Flags().StringVar(&o.issuer.CAFile, "oidc-ca-file", "", "authorities to trust for it, in place of the system's")
	cmd.MarkFlagsRequiredTogether("oidc-issuer-url", "oidc-client-id")
	addVerbosityFlag(cmd, &o.verbosity)
	_, _ = cmd.MarkFlagRequired("dir"), cmd.MarkFlagRequired("advertise-address")
}

func (o *serveOptions) serve(cmd *cobra.Command, k *kubeconfigs) error {
	address, err := netip.ParseAddr(o.address)
	if err != nil || !address.IsGlobalUnicast() {
		return fmt.Errorf("--advertise-address %q is not an IP address that pods can reach", o.address)
	}
	if endpoint, err := url.Parse(o.endpoint); o.endpoint != "" && (err != nil || endpoint.Scheme != "https" || endpoint.Host == "") {
		return fmt.Errorf("--endpoint %q is not a URL of the form https://HOST:PORT", o.endpoint)
	}
	if invalid := validation.IsValidLabelValue(o.replica); len(o.store.Endpoints) > 0 && (o.replica == "" || len(invalid) > 0) {
		return fmt.Errorf("--replica %q is not a name of 1 to 63 letters, digits, dots and dashes", o.replica)
	}
	defaultQuota, err := parseQuota("--default-quota", o.defaultQuota)
	if err != nil {
		return err
	}
	h, err := k.host()
	if err != nil {
		return err
	}
	// A new pod's first packets may be dropped, until its policies are in place.
	if err := retry.OnError(wait.Backoff{Duration: 50 * time.Millisecond, Steps: 600}, func(err error) bool { return o.inCluster && utilnet.IsConnectionRefused(err) }, func() error {
		return h.core.RESTClient().Get().AbsPath("/api").Do(cmd.Context()).Error()
	}); err != nil {
		return h.explain(err)
	}
	resolvers, err := dns.SystemResolvers()
	if err != nil {
		return fmt.Errorf("finding this machine's DNS servers: %w", err)
	}
	config := server.Config{
		Host: h.config, Dir: o.dir, Address: address, Endpoint: o.endpoint, InCluster: o.inCluster, Domain: o.domain, Backups: o.backups, Issuer: o.issuer,
		Store: o.store, Replica: o.replica, Image: o.image, PullSecrets: o.pullSecrets,
		Resolvers: resolvers, HelperImage: o.helperImage, DefaultQuota: defaultQuota, DialPod: (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
	}
	unlock, err := claim(o.dir, func() error { return o.listen(&config) })
	if err != nil {
		return err
	}
	defer unlock()
	own := "https://" + netip.AddrPortFrom(address, netip.MustParseAddrPort(config.Listener.Addr().String()).Port()).String()
	if !o.inCluster {
		config.Endpoint = cmp.Or(o.endpoint, own)
	}
	config.Ready = func(context.Context) error {
		say(cmd, "Sublet is serving tenants of %s at %s.", h.config.Host, cmp.Or(config.Endpoint, own))
		return nil
	}
	return runServer(logTo(cmd.Context(), cmd.ErrOrStderr(), o.verbosity), config, o.run)
}

func (o *serveOptions) listen(config *server.Config) (err error) {
	address := config.Address
	if o.inCluster { // A port-forward comes in on loopback.
		address = netip.IPv4Unspecified()
	}
	if config.Listener, err = listen(netip.AddrPortFrom(address, o.port), "--port"); err == nil && o.metricsPort != 0 {
		config.Monitor, err = listen(netip.AddrPortFrom(address, o.metricsPort), "--metrics-port")
	}
	if err != nil || o.debugPort == 0 {
		return err
	}
	debug, err := listen(onLoopback(o.debugPort), "--debug-port")
	if err == nil {
		go server.ServeDebug(debug)
	}
	return err
}

// runServer takes an interruption for a normal end.
func runServer(ctx context.Context, config server.Config, run func(context.Context, server.Config) error) error {
	config.Clock = clock.RealClock{}
	if err := run(ctx, config); ctx.Err() == nil {
		return err
	}
	return nil
}

// claim takes a data directory and ports. It makes no directory if it fails, and
// blames the directory when another server has both.
func claim(dir string, listen func() error) (unlock func(), err error) {
	if _, err := os.Stat(dir); err != nil {
		if err := listen(); err != nil {
			return nil, err
		}
		return server.LockDir(dir)
	}
	if unlock, err = server.LockDir(dir); err != nil {
		return nil, err
	}
	if err := listen(); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func onLoopback(port uint16) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)
}

func listen(address netip.AddrPort, flag string) (net.Listener, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is in use; stop what listens there, or choose another %s", address, flag)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%s is not an address of this machine", address.Addr())
	}
	return listener, err
}

func addVerbosityFlag(cmd *cobra.Command, verbosity *int) {
	cmd.Flags().IntVarP(verbosity, "v", "v", 0, "log level: 0 is errors, 1 adds what Kubernetes' components report, and more adds detail")
}

// logTo moves upstream's messages down a level: a thousand clusters starting are not news.
func logTo(ctx context.Context, w io.Writer, verbosity int) context.Context {
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(w), textlogger.Verbosity(verbosity))).V(1)
	klog.SetLoggerWithOptions(logger, klog.ContextualLogger(true))
	runtimelog.SetLogger(logger)
	return klog.NewContext(ctx, logger)
}
