package cli

import (
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/server"
)

func newServer(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{Use: "server", Short: "Back up or restore the whole server, or manage its keys", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(newBackup(k), newServerRestore(k), newExportKey(k), newRotateKey(k), newRotateToken(k))
	return cmd
}

func (k *kubeconfigs) callServer(cmd *cobra.Command, method, path string, body io.Reader, out io.Writer) error {
	h, err := k.host()
	if err != nil {
		return err
	}
	a, err := h.admin(cmd)
	if err != nil {
		return err
	}
	return a.call(cmd.Context(), method, path, body, out)
}

func newRotateToken(k *kubeconfigs) *cobra.Command {
	return &cobra.Command{Use: "rotate-token", Short: "Replace the token of the server's admin API", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		if err := k.callServer(cmd, http.MethodPost, server.RotateTokenPath, nil, io.Discard); err != nil {
			return err
		}
		say(cmd, "The previous admin token is revoked. The new one is in the host's Secret %s/%s.", v1alpha1.SystemNamespace, v1alpha1.ServerSecret)
		return nil
	}}
}

func newRotateKey(k *kubeconfigs) *cobra.Command {
	return &cobra.Command{Use: "rotate-key", Short: "Encrypt the store's Secrets with a new key", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		if err := k.callServer(cmd, http.MethodPost, server.RotateKeyPath, nil, io.Discard); err != nil {
			return err
		}
		say(cmd, "The store's Secrets are encrypted with a new key, which is in the host's Secret %s/%s.", v1alpha1.SystemNamespace, v1alpha1.StoreKeySecret)
		return nil
	}}
}
