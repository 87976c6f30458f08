package cli

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

type kubeconfigOptions struct {
	user          string
	groups        []string
	life          time.Duration
	noCredentials bool
}

func newKubeconfig(k *kubeconfigs) *cobra.Command {
	o := &kubeconfigOptions{}
	cmd := &cobra.Command{
		Use:   "kubeconfig NAME",
		Short: "Print a kubeconfig for a tenant's admin, or for a user",
		Example: `  sublet kubeconfig team-a > team-a.kubeconfig
  sublet kubeconfig team-a --user ci --group deployers --expires 1h`,
		Args:              oneName,
		ValidArgsFunction: k.completeTenants,
		RunE:              func(cmd *cobra.Command, args []string) error { return o.run(cmd, k, args[0]) },
	}
	cmd.Flags().StringVar(&o.user, "user", "", "issue a certificate for this user, who has the rights that the tenant's RBAC gives")
	cmd.Flags().StringArrayVar(&o.groups, "group", nil, "a group of that user's; can be repeated")
	cmd.Flags().DurationVar(&o.life, "expires", 8*time.Hour, "how long that certificate lasts")
	cmd.Flags().BoolVar(&o.noCredentials, "no-credentials", false, "leave the user empty, for those who sign in with OIDC")
	cmd.MarkFlagsMutuallyExclusive("user", "no-credentials")
	return cmd
}

func (o *kubeconfigOptions) run(cmd *cobra.Command, k *kubeconfigs, name string) error {
	if o.user == "" && (len(o.groups) > 0 || cmd.Flags().Changed("expires")) {
		return errors.New("--group and --expires need --user")
	}
	if o.life < shortestLife || o.life > longestLife {
		return errors.New("--expires must be from 10m to 8760h")
	}
	h, err := k.host()
	if err != nil {
		return err
	}
	tenant, config, err := h.kubeconfig(cmd.Context(), name)
	if err != nil {
		return err
	}
	if o.noCredentials {
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{}
	} else if o.user != "" {
		admin, err := h.reach(cmd, name)
		if err != nil {
			return err
		}
		pair, err := issue(cmd.Context(), admin, o.user, o.groups, o.life)
		if err != nil {
			return fmt.Errorf("issuing a certificate for %s: %w", o.user, err)
		}
		config.AuthInfos[name] = &clientcmdapi.AuthInfo{ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}
	}
	if tenant.Status.PortForward {
		cmd.PrintErrln("The server is not exposed, so this kubeconfig works only while 'sublet forward' runs.")
	}
	content, err := clientcmd.Write(*config)
	if err == nil {
		_, err = cmd.OutOrStdout().Write(content)
	}
	return err
}
