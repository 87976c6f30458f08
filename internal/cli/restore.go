package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/url"
	"os"
	"time"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/server"
	"github.com/sublet-dev/sublet/internal/tenant"
)

// unpackOptions are what restore and clone have in common.
type unpackOptions struct {
	tenant.UnpackOptions
	manifest string
	timeout  time.Duration
}

func addUnpackFlags(cmd *cobra.Command) *unpackOptions {
	o := &unpackOptions{}
	cmd.Flags().BoolVar(&o.Overwrite, "overwrite", false, "replace the objects and volumes of a tenant of that name; 'sublet undo-restore' reverts that")
	cmd.Flags().StringVarP(&o.manifest, "filename", "f", "", "Tenant manifest with the spec to use, or - for standard input")
	cmd.Flags().StringVar((*string)(&o.Mode), "mode", "", "Virtual or Dedicated, in place of the original's")
	cmd.Flags().StringToStringVar(&o.StorageClasses, "storage-class", nil, "OLD=NEW; otherwise a class that the tenant lacks becomes its default one")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 5*time.Minute, "how long to wait for the tenant once its data is in place")
	return o
}

func (o *unpackOptions) complete(cmd *cobra.Command, name string) (err error) {
	if o.Mode != "" && o.Mode != v1alpha1.ModeVirtual && o.Mode != v1alpha1.ModeDedicated {
		return fmt.Errorf("--mode is %q; choose Virtual or Dedicated", o.Mode)
	}
	if o.Name = name; o.manifest != "" {
		o.Manifest, err = readManifest(o.manifest, cmd.InOrStdin())
	}
	return cmp.Or(err, checkName(name))
}

// callUnpack sends the options with query, and copies the server's answer to out.
func (o *unpackOptions) callUnpack(cmd *cobra.Command, k *kubeconfigs, query url.Values, snapshot io.Reader, out io.Writer) error {
	encoded, err := json.Marshal(o.UnpackOptions)
	if err != nil {
		return err
	}
	query.Set("options", string(encoded))
	return k.callServer(cmd, http.MethodPost, server.UnpackPath+"?"+query.Encode(), snapshot, out)
}

func (o *unpackOptions) run(cmd *cobra.Command, k *kubeconfigs, query url.Values, snapshot io.Reader) error {
	start := time.Now()
	if err := o.callUnpack(cmd, k, query, snapshot, cmd.ErrOrStderr()); cmd.Context().Err() != nil {
		return errors.New("interrupted; run the command again to finish")
	} else if err != nil {
		return err
	}
	h, made, err := k.tenant(cmd.Context(), o.Name)
	if err == nil {
		err = h.await(cmd, made, o.timeout, isReady)
	}
	if err == nil {
		say(cmd, "Tenant %s is ready after %s. Use it with 'sublet connect %[1]s'.", o.Name, time.Since(start).Round(time.Millisecond))
	}
	return err
}

func newRestore(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore NAME FILE", Short: "Make a tenant from a snapshot, or with - from standard input", Args: twoArgs, ValidArgsFunction: k.completeTenantThenFile,
		Long: "Make a tenant from a snapshot, or with - from standard input.\nOf the snapshot's spec it takes only what grants nothing. If it is interrupted, run it again.",
		Example: `  sublet restore bug-1234 team-a.snapshot
  sublet restore team-a team-a.snapshot --context new-host --trust-spec --storage-class gp3=premium-rwo`,
	}
	o := addUnpackFlags(cmd)
	cmd.Flags().BoolVar(&o.TrustSpec, "trust-spec", false, "take the snapshot's whole spec, with its quota and whatever it grants")
	identityFiles := cmd.Flags().StringArrayP("identity", "i", nil, "age identity file that decrypts the snapshot; can be repeated")
	cmd.MarkFlagsMutuallyExclusive("trust-spec", "filename")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if o.manifest == "-" && args[1] == "-" {
			return errors.New("only one of the snapshot and the manifest can come from standard input")
		}
		if err := o.complete(cmd, args[0]); err != nil {
			return err
		}
		identities, err := readIdentityFiles(*identityFiles)
		if err != nil {
			return err
		}
		snapshot, closeSnapshot, err := openCheckedSnapshot(cmd, args[1], identities)
		if err != nil {
			return fmt.Errorf("nothing was changed, since %w", err)
		}
		defer closeSnapshot()
		progress, stop := showProgress(cmd, "Sent", snapshot)
		defer stop()
		return o.run(cmd, k, url.Values{}, progress)
	}
	return cmd
}

// openCheckedSnapshot reads all of a snapshot, and then returns its plaintext from the start.
func openCheckedSnapshot(cmd *cobra.Command, path string, identities []age.Identity) (_ io.Reader, closeSnapshot func(), err error) {
	source, err := openRereadable(cmd, path)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			source.close()
		}
	}()
	progress, stop := showProgress(cmd, "Checked", source.firstPass)
	defer stop()
	plaintext, err := decryptSnapshot(progress, identities)
	if err != nil {
		return nil, nil, err
	}
	if _, err := inspect(plaintext, func(archive.Volume) {}); err != nil {
		return nil, nil, err
	}
	secondPass, err := source.openSecondPass()
	if err != nil {
		return nil, nil, err
	}
	plaintext, err = decryptSnapshot(secondPass, identities)
	return plaintext, source.close, err
}

// rereadable is an input that is read twice.
type rereadable struct {
	firstPass      io.Reader
	openSecondPass func() (io.Reader, error)
	close          func()
}

// openRereadable copies what can be read only once into an encrypted temporary file.
func openRereadable(cmd *cobra.Command, path string) (*rereadable, error) {
	source, closeSource := cmd.InOrStdin(), func() {}
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		source, closeSource = file, func() { _ = file.Close() }
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return &rereadable{file, func() (io.Reader, error) { return io.NewSectionReader(file, 0, math.MaxInt64), nil }, closeSource}, nil
		}
	}
	spool, err := archive.NewEncryptedSpool(os.TempDir())
	if err != nil {
		closeSource()
		return nil, err
	}
	return &rereadable{io.TeeReader(source, spool), spool.NewReader, func() {
		closeSource()
		_ = spool.Close()
	}}, nil
}

func newClone(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{
		Use: "clone FROM TO", Short: "Copy a tenant, with credentials of its own", Args: twoArgs, ValidArgsFunction: k.completeTenants,
		Example: `  sublet clone prepared ci-1234 --volumes --pause`,
	}
	o, source := addUnpackFlags(cmd), addSourceFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := o.complete(cmd, args[1]); err != nil {
			return err
		}
		query, err := source.buildQuery(args[0])
		if err != nil {
			return err
		}
		return o.run(cmd, k, query, nil)
	}
	return cmd
}
