package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

func newDisconnect(k *kubeconfigs) *cobra.Command {
	return &cobra.Command{
		Use:   "disconnect",
		Short: "Switch from a tenant's context back to its host's",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var host string
			err := k.edit(func(config *clientcmdapi.Config) (err error) {
				if host, err = hostContext(config, config.CurrentContext); err == nil && host == config.CurrentContext {
					return fmt.Errorf("the current context, %q, is not a tenant's", host)
				}
				config.CurrentContext = host
				return err
			})
			if err == nil {
				say(cmd, "Switched to context %q.", host)
			}
			return err
		},
	}
}
