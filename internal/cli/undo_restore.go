package cli

import (
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

func newUndoRestore(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{
		Use: "undo-restore NAME [ID]", Short: "Bring back what a restore has replaced in a tenant, or with no ID list that", Args: cobra.RangeArgs(1, 2), ValidArgsFunction: k.completeTenants,
		Long: "Bring back the objects and volumes that a restore has replaced in a tenant, or with no ID list what is kept.\n" +
			"What this command replaces is kept in turn. If it is interrupted, run it again.",
		Example: `  sublet undo-restore team-a
  sublet undo-restore team-a 20270108-142045-x7kq`,
	}
	options := &unpackOptions{}
	cmd.Flags().DurationVar(&options.timeout, "timeout", 5*time.Minute, "how long to wait for the tenant once its data is in place")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := options.complete(cmd, args[0]); err != nil {
			return err
		}
		if len(args) == 2 {
			return options.run(cmd, k, url.Values{"undo": {strings.ToLower(strings.TrimSpace(args[1]))}}, nil)
		}
		var listing strings.Builder
		if err := options.callUnpack(cmd, k, url.Values{"checkpoints": {"true"}}, nil, &listing); err != nil {
			return err
		}
		if listing.Len() == 0 {
			cmd.PrintErrf("No restore has replaced data in tenant %s.\n", args[0])
		}
		_, err := fmt.Fprint(cmd.OutOrStdout(), listing.String())
		return err
	}
	return cmd
}
