package cli

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/server"
)

func twoArgs(cmd *cobra.Command, args []string) error {
	if len(args) != 2 {
		return fmt.Errorf("%s takes two arguments, and got %d; see '%[1]s --help'", cmd.CommandPath(), len(args))
	}
	return nil
}

func (k *kubeconfigs) completeTenantThenFile(cmd *cobra.Command, args []string, start string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 1 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return k.completeTenants(cmd, args, start)
}

func newSnapshot(k *kubeconfigs) *cobra.Command {
	cmd := &cobra.Command{
		Use: "snapshot NAME FILE", Short: "Write a tenant to a file, or with - to standard output", Args: twoArgs, ValidArgsFunction: k.completeTenantThenFile,
		Long: "Write a tenant's spec and objects, as of one moment, to a file, or with - to standard output.\nIt holds the tenant's Secrets; --recipient encrypts it.",
		Example: `  sublet snapshot team-a team-a.snapshot
  sublet snapshot team-a team-a.snapshot --volumes --pause --recipients-file team.pub`,
	}
	source, encryption := addSourceFlags(cmd), addRecipientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		query, err := source.buildQuery(args[0])
		if err != nil {
			return err
		}
		recipients, err := encryption.parseRecipients()
		if err != nil {
			return err
		}
		var found contents
		fetch := func(to io.Writer) error {
			return writeEncrypted(to, recipients, func(to io.Writer) (err error) {
				in, out := io.Pipe()
				defer in.Close()
				path := server.SnapshotPath + "?" + query.Encode()
				go func() { _ = out.CloseWithError(k.callServer(cmd, http.MethodGet, path, nil, io.MultiWriter(to, out))) }()
				progress, stop := showProgress(cmd, "Received", in)
				defer stop()
				found, err = inspect(progress, func(volume archive.Volume) { cmd.PrintErrf("Reading the volume of %s...\n", volume) })
				if err == nil && len(found.inUse) > 0 { // Only a server of an earlier release does that.
					return fmt.Errorf("a pod had the volume of %s while it was read; upgrade the server, or run 'sublet sleep %s' first", found.inUse[0], args[0])
				}
				return err
			})
		}
		if stdout, ok := cmd.OutOrStdout().(*os.File); args[1] != "-" {
			err = archive.Save(args[1], fetch)
		} else if ok && term.IsTerminal(int(stdout.Fd())) {
			err = errors.New("a snapshot is not for a terminal; name a file, or pipe it on")
		} else {
			err = fetch(cmd.OutOrStdout())
			cmd.SetOut(cmd.ErrOrStderr())
		}
		if err == nil {
			found.report(cmd, source.volumes, len(recipients) > 0)
		}
		return err
	}
	return cmd
}

// sourceFlags say how snapshot and clone read a tenant.
type sourceFlags struct{ volumes, pause bool }

func addSourceFlags(cmd *cobra.Command) *sourceFlags {
	flags := &sourceFlags{}
	cmd.Flags().BoolVar(&flags.volumes, "volumes", false, "also copy the data of its volumes; fails if a pod can write to one, unless you pass --pause")
	cmd.Flags().BoolVar(&flags.pause, "pause", false, "stop the tenant's pods and API while its volumes are copied; they start again afterwards")
	return flags
}

func (f *sourceFlags) buildQuery(name string) (url.Values, error) {
	if f.pause && !f.volumes {
		return nil, errors.New("--pause is only for --volumes; objects are copied as of one moment without it")
	}
	query := url.Values{"tenant": {name}}
	if f.volumes {
		query.Set("volumes", "true")
	}
	if f.pause {
		query.Set("pause", "true")
	}
	return query, nil
}

// contents is what a snapshot has been found to hold.
type contents struct {
	archive.Manifest
	objects int
	bytes   int64
	inUse   []archive.Claim
}

// inspect reads a snapshot to its end.
func inspect(from io.Reader, reached func(archive.Volume)) (found contents, _ error) {
	file, err := archive.OpenSnapshot(from)
	if err != nil {
		return found, err
	}
	found.Manifest = file.Manifest
	if err := file.Objects(func(string, []byte) error { found.objects++; return nil }); err != nil {
		return found, err
	}
	err = file.EachVolume(func(volume archive.Volume, files archive.Files) error {
		if reached(volume); volume.InUse {
			found.inUse = append(found.inUse, volume.Claim)
		}
		return files(func(file *tar.Header, _ io.Reader) error { found.bytes += file.Size; return nil })
	})
	return found, err
}

func (c contents) report(cmd *cobra.Command, withVolumes, encrypted bool) {
	why := "pass --volumes for its data"
	if withVolumes {
		why = "it is a raw block device"
	}
	for _, claim := range c.LeftOut {
		cmd.PrintErrf("warning: the volume of %s is left out; %s\n", claim, why)
	}
	held := fmt.Sprintf("%d objects", c.objects)
	if len(c.Volumes) > 0 {
		held += fmt.Sprintf(" and %s of volumes' data", inUnits(c.bytes))
	}
	encryption := "Its Secrets are not encrypted; --recipient encrypts a snapshot."
	if encrypted {
		encryption = "It is encrypted; restore it with --identity."
	}
	say(cmd, "The snapshot of %s has %s. %s", c.Tenant, held, encryption)
}

func inUnits(size int64) string {
	if size < 1<<20 {
		return fmt.Sprintf("%d bytes", size)
	}
	return fmt.Sprintf("%.1f MiB", float64(size)/(1<<20))
}

// counter counts what is written to it.
type counter struct{ atomic.Int64 }

func (c *counter) Write(data []byte) (int, error) {
	c.Add(int64(len(data)))
	return len(data), nil
}

// showProgress says how much has been read, ever less often, while that grows.
func showProgress(cmd *cobra.Command, verb string, from io.Reader) (_ io.Reader, stop func()) {
	read, done := &counter{}, make(chan struct{})
	go func() {
		for start, shown := time.Now(), int64(1<<20); ; {
			select {
			case <-done:
				return
			case <-time.After(min(quietFor+time.Since(start)/10, time.Minute)):
			}
			if now := read.Load(); now > shown {
				cmd.PrintErrf("  %s %s\n", verb, inUnits(now))
				shown = now
			}
		}
	}()
	return io.TeeReader(from, read), func() { done <- struct{}{} }
}
