package cli

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
)

func newConnect(k *kubeconfigs) *cobra.Command {
	return &cobra.Command{
		Use:   "connect NAME [-- COMMAND [ARG...]]",
		Short: "Switch to a tenant's context, or run one command in it",
		Example: `  sublet connect team-a
  sublet connect team-a -- kubectl get pods`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash == len(args) {
				return errors.New("a command must follow --")
			} else if dash >= 0 {
				args = args[:dash]
			}
			return oneName(cmd, args)
		},
		ValidArgsFunction: k.completeTenants,
		RunE: func(cmd *cobra.Command, args []string) error {
			h, err := k.host()
			if err != nil {
				return err
			}
			if len(args) > 1 {
				return runIn(cmd, k, h, args[0], args[1:])
			}
			return connect(cmd, k, h, args[0])
		},
	}
}

func connect(cmd *cobra.Command, k *kubeconfigs, h *host, name string) error {
	tenant, config, err := h.kubeconfig(cmd.Context(), name)
	if err != nil {
		return err
	}
	m := mark{Tenant: name, HostContext: h.context}
	if config, err = marked(config, m.contextName(), m); err == nil && tenant.Status.PortForward {
		err = k.forwardOnDemand(h, config, name)
	}
	if err != nil {
		return err
	}
	if err := k.switchTo(config, m); err != nil {
		return err
	}
	say(cmd, "Switched to context %q. 'sublet disconnect' switches back.", m.contextName())
	return nil
}

// runIn puts a temporary file ahead of the user's own, which stay as they are.
func runIn(cmd *cobra.Command, k *kubeconfigs, h *host, name string, command []string) error {
	config, err := h.reach(cmd, name)
	if err != nil {
		return err
	}
	m := mark{Tenant: name, HostContext: h.context}
	if config, err = marked(config, m.contextName(), m); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "sublet")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	files := append([]string{filepath.Join(dir, "kubeconfig")}, k.rules().GetLoadingPrecedence()...)
	if err := clientcmd.WriteToFile(*config, files[0]); err != nil {
		return err
	}
	child := exec.CommandContext(cmd.Context(), command[0], command[1:]...)
	child.Env = append(os.Environ(), clientcmd.RecommendedConfigPathEnvVar+"="+strings.Join(files, string(filepath.ListSeparator)))
	child.Stdin, child.Stdout, child.Stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	return child.Run()
}
