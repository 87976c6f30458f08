package sandbox

import (
	"context"
	"fmt"
	"net/url"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	apiserverapp "k8s.io/kubernetes/cmd/kube-apiserver/app"
	apiserveroptions "k8s.io/kubernetes/cmd/kube-apiserver/app/options"
	managerapp "k8s.io/kubernetes/cmd/kube-controller-manager/app"
	schedulerapp "k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/store"
)

// ComponentCommand is the first argument of a child process.
const ComponentCommand = "host-component"

const (
	apiServer         = "kube-apiserver"
	controllerManager = "kube-controller-manager"
	scheduler         = "kube-scheduler"
)

// RunComponent is the main function of a child process, which runs in the host's directory.
func RunComponent(ctx context.Context, component string, args []string) error {
	go exitWithParent()
	run := func(cmd *cobra.Command, args ...string) error {
		cmd.SetArgs(append(args, "--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=1000"))
		return cmd.ExecuteContext(ctx)
	}
	switch component {
	case apiServer:
		return runAPIServer(ctx, args)
	case controllerManager:
		// Simulated nodes send no heartbeats, and attach no volumes.
		return run(managerapp.NewControllerManagerCommand(), "--root-ca-file=ca.crt", "--service-account-private-key-file=token.key",
			"--controllers=*,-node-lifecycle-controller,-persistentvolume-attach-detach-controller")
	case scheduler:
		return run(schedulerapp.NewSchedulerCommand())
	default:
		return fmt.Errorf("%q is not a component of the embedded host", component)
	}
}

func runAPIServer(ctx context.Context, args []string) error {
	// A socket in the private directory. etcd wants its name to look like host:port.
	socket := url.URL{Scheme: "unix", Host: "etcd:0"}
	etcd := store.EtcdConfig("etcd")
	etcd.ListenClientUrls, etcd.AdvertiseClientUrls = []url.URL{socket}, []url.URL{socket}
	if _, err := store.StartEtcd(ctx, etcd); err != nil {
		return err
	}

	options := apiserveroptions.NewServerRunOptions()
	flags := pflag.NewFlagSet(apiServer, pflag.ContinueOnError)
	for _, set := range options.Flags().FlagSets {
		flags.AddFlagSet(set)
	}
	err := flags.Parse(append(args,
		"--etcd-servers="+socket.String(),
		"--bind-address="+loopback, "--advertise-address="+loopback, "--endpoint-reconciler-type=none",
		"--tls-cert-file=serving.crt", "--tls-private-key-file=serving.key", "--client-ca-file=ca.crt",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=token.key", "--service-account-signing-key-file=token.key",
		"--authorization-mode=RBAC", "--allow-privileged", "--service-cluster-ip-range=10.96.0.0/16",
		"--disable-admission-plugins=TaintNodesByCondition",
	))
	if err != nil {
		return err
	}
	if err := options.GenericServerRunOptions.ComponentGlobalsRegistry.Set(); err != nil {
		return err
	}
	completed, err := options.Complete(ctx)
	if err != nil {
		return err
	}
	config, err := apiserverapp.NewConfig(completed)
	if err != nil {
		return err
	}
	generic := config.KubeAPIs.ControlPlane.Generic
	generic.EffectiveVersion = controlplane.TrueVersion(generic.EffectiveVersion)
	config.Aggregator.GenericConfig.EffectiveVersion = generic.EffectiveVersion
	completedConfig, err := config.Complete()
	if err != nil {
		return err
	}
	server, err := apiserverapp.CreateServerChain(completedConfig)
	if err != nil {
		return err
	}
	prepared, err := server.PrepareRun()
	if err != nil {
		return err
	}
	return prepared.Run(ctx)
}
