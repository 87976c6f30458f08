package cli

import (
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/spf13/cobra"

	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/server"
)

func newBackup(k *kubeconfigs) *cobra.Command {
	return &cobra.Command{
		Use: "backup FILE", Short: "Write every Tenant and its data to an encrypted file, or with - to standard output", Args: cobra.ExactArgs(1),
		Long: "Write every Tenant and its data to an encrypted file, or with - to standard output.\n" +
			"The key that decrypts it is saved in your config directory. For volumes' contents, use 'sublet snapshot --volumes'.",
		RunE: func(cmd *cobra.Command, args []string) error {
			h, err := k.host()
			if err != nil {
				return err
			}
			a, err := h.admin(cmd)
			if err != nil {
				return err
			}
			fetch := func(output io.Writer) error {
				return a.call(cmd.Context(), http.MethodGet, server.BackupPath, nil, output)
			}
			if args[0] == "-" {
				if err := fetch(cmd.OutOrStdout()); err != nil {
					return err
				}
				h.saveBackupKeyOrWarn(cmd, cmd.ErrOrStderr())
				return nil
			}
			info, err := os.Stat(args[0])
			replacesFile, output := err == nil && info.Mode().IsRegular() && info.Size() > 0, cmd.OutOrStdout()
			if err == nil && !info.Mode().IsRegular() { // It may be /dev/stdout.
				output = cmd.ErrOrStderr()
			}
			path := args[0]
			err = archive.SaveAs(path, fetch, func() string {
				if replacesFile && a.warningCount > 0 {
					path += ".incomplete"
				}
				return path
			})
			if err != nil {
				return err
			}
			_, _ = fmt.Fprintf(output, "The server is backed up to %s.\n", path)
			h.saveBackupKeyOrWarn(cmd, output)
			if path != args[0] {
				return fmt.Errorf("%s was not replaced, since the new backup lacks tenants; the other tenants are in %s", args[0], path)
			}
			return nil
		},
	}
}
