package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/sublet-dev/sublet/internal/controlplane"
	"github.com/sublet-dev/sublet/internal/sandbox"
)

// Main runs the command line, and returns the exit code.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // A second Ctrl-C does not wait.

	var err error
	if len(args) > 1 && args[0] == sandbox.ComponentCommand {
		err = sandbox.RunComponent(ctx, args[1], args[2:])
	} else {
		klog.SetLogger(logr.Discard()) // Errors are returned, and said once.
		controlplane.PrepareProcess()
		pflag.CommandLine = pflag.NewFlagSet("", pflag.ContinueOnError) // Upstream has put flags there, which cobra would offer.
		root := newRoot()
		root.SetArgs(args)
		err = root.ExecuteContext(ctx)
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return max(exit.ExitCode(), 1)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", strings.Join(strings.Fields(err.Error()), " "))
		return 1
	}
	return 0
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "sublet",
		Short:         "Give each team or CI run a Kubernetes cluster of its own, on one shared host",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	k := &kubeconfigs{}
	root.PersistentFlags().StringVar(&k.path, "kubeconfig", "", "kubeconfig file to use in place of $KUBECONFIG and ~/.kube/config")
	root.PersistentFlags().StringVar(&k.context, "context", "", "kubeconfig context of the host, or of one of its tenants")
	_ = root.RegisterFlagCompletionFunc("context", k.completeContexts)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see '%s --help'", err, cmd.CommandPath())
	})
	root.AddCommand(
		newUp(), newServe(k), newInstall(k), newUninstall(k), newDoctor(k), newServer(k),
		newCreate(k), newList(k), newDescribe(k), newDelete(k),
		newSleep(k), newWake(k), newSnapshot(k), newRestore(k), newUndoRestore(k), newClone(k),
		newKubeconfig(k), newConnect(k), newDisconnect(k), newForward(k), newCredentials(k), newRotate(k), newWhere(k),
		newVersion(),
	)
	return root
}

func oneName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("%s takes one tenant name, and got %d; see '%[1]s --help'", cmd.CommandPath(), len(args))
	}
	return nil
}

// say prints a result. Progress and questions go to standard error.
func say(cmd *cobra.Command, format string, args ...any) {
	_, _ = fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
}
