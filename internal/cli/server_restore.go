package cli

import (
	"bytes"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/server"
)

type serverRestoreOptions struct {
	scheduled, overwrite bool
	tenants              []string
	keyFile, before      string
}

func newServerRestore(k *kubeconfigs) *cobra.Command {
	o := &serverRestoreOptions{}
	cmd := &cobra.Command{
		Use: "restore FILE | --scheduled", Short: "Restore the tenants that have no data from a backup, or with - from standard input", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, k, args) },
	}
	cmd.Flags().BoolVar(&o.scheduled, "scheduled", false, "use, for each tenant, the newest scheduled backup that has it")
	cmd.Flags().StringVar(&o.before, "before", "", "with --scheduled, use only backups taken before this time, such as 2027-01-31T12:00:00Z")
	cmd.Flags().BoolVar(&o.overwrite, "overwrite", false, "also replace the objects of tenants that have data; 'sublet undo-restore' reverts that")
	cmd.Flags().StringArrayVar(&o.tenants, "tenant", nil, "restore only this one, even if it was deleted; can be repeated")
	cmd.Flags().StringVar(&o.keyFile, "key-file", "", "age identity file that decrypts the backup (default: the host's key, and those saved in your config directory)")
	return cmd
}

func (o *serverRestoreOptions) run(cmd *cobra.Command, k *kubeconfigs, args []string) error {
	if o.scheduled == (len(args) == 1) {
		return errors.New("name a backup's file, or pass --scheduled")
	}
	query, err := o.buildQuery()
	if err != nil {
		return err
	}
	identities := listSavedIdentities()
	if o.keyFile != "" {
		if identities, err = archive.ReadIdentityFile(o.keyFile); err != nil {
			return fmt.Errorf("nothing was restored: %w", err)
		}
	}
	h, err := k.host()
	if err != nil {
		return err
	}
	a, err := h.admin(cmd)
	if err != nil {
		return err
	}
	var body io.Reader
	var ageHeaders [][]byte
	if o.scheduled {
		if ageHeaders, err = a.listLockedHeaders(cmd.Context()); err != nil {
			return err
		}
	} else {
		if body = cmd.InOrStdin(); args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return err
			}
			defer file.Close()
			body = file
		}
		var ageHeader []byte
		if ageHeader, body = archive.PeekAgeHeader(body); ageHeader != nil {
			ageHeaders = append(ageHeaders, ageHeader)
		}
	}
	a.fileKeys = unwrapFileKeys(ageHeaders, identities)
	if o.keyFile != "" && len(ageHeaders) > 0 && len(a.fileKeys) == 0 {
		return fmt.Errorf("nothing was restored, since the key in %s does not decrypt the backup; use the key that was exported from the host that took it", o.keyFile)
	}
	return a.call(cmd.Context(), http.MethodPost, server.RestorePath+"?"+query.Encode(), body, cmd.OutOrStdout())
}

func (o *serverRestoreOptions) buildQuery() (url.Values, error) {
	query := url.Values{"tenant": o.tenants}
	if o.overwrite {
		query.Set("overwrite", "true")
	}
	if o.scheduled {
		query.Set("scheduled", "true")
	}
	if o.before == "" {
		return query, nil
	}
	if !o.scheduled {
		return nil, errors.New("--before needs --scheduled")
	}
	before, err := time.Parse(time.RFC3339, strings.ToUpper(strings.TrimSpace(o.before)))
	if err != nil {
		return nil, fmt.Errorf("--before %q is not a time of the form 2027-01-31T12:00:00Z", o.before)
	}
	query.Set("before", before.Format(time.RFC3339))
	return query, nil
}

// unwrapFileKeys returns keys that each decrypt one file, so that no server receives the identities, which may be other hosts'.
func unwrapFileKeys(ageHeaders [][]byte, identities []age.Identity) (fileKeys []string) {
	for _, ageHeader := range ageHeaders {
		if fileKey, err := age.DecryptHeader(ageHeader, identities...); err == nil {
			fileKeys = append(fileKeys, hex.EncodeToString(fileKey))
		}
	}
	return fileKeys
}

// listLockedHeaders returns the age headers of the scheduled backups that the server cannot decrypt.
func (a *admin) listLockedHeaders(ctx context.Context) (ageHeaders [][]byte, _ error) {
	var response bytes.Buffer
	err := a.call(ctx, http.MethodGet, server.LockedHeadersPath, nil, &response)
	if errors.Is(err, errUnknownCall) { // An earlier release encrypts nothing.
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(response.Bytes(), &ageHeaders)
	return ageHeaders, err
}
