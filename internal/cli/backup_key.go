package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"filippo.io/age"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
)

// backupKeyFile is the host's backup keys as an age identity file.
type backupKeyFile struct {
	keys    []archive.Key
	content []byte
}

func newExportKey(k *kubeconfigs) *cobra.Command {
	return &cobra.Command{
		Use: "export-key [FILE]", Short: "Save the key that decrypts backups in your config directory, in a new file, or with - to standard output", Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			h, err := k.host()
			if err != nil {
				return err
			}
			keyFile, err := h.readBackupKeys(cmd.Context())
			if err != nil {
				return err
			}
			var path string
			switch {
			case len(args) == 0:
				path, err = keyFile.saveInConfigDir()
			case args[0] == "-":
				if _, err := cmd.OutOrStdout().Write(keyFile.content); err != nil {
					return err
				}
				return h.recordExport(cmd.Context(), keyFile, "standard output")
			default:
				path, err = keyFile.saveAs(args[0])
			}
			if err != nil {
				return fmt.Errorf("saving the backup key: %w", err)
			}
			say(cmd, keySavedMessage, path)
			return h.recordExport(cmd.Context(), keyFile, path)
		},
	}
}

const keySavedMessage = "The key that decrypts backups is in %s. Keep a copy: without it, no backup can be restored once the host is lost."

func (h *host) readBackupKeys(ctx context.Context) (backupKeyFile, error) {
	secret, err := h.core.Secrets(v1alpha1.SystemNamespace).Get(ctx, v1alpha1.BackupKeySecret, metav1.GetOptions{})
	if err != nil {
		return backupKeyFile{}, fmt.Errorf("reading the backup key from the host: %w", h.explain(err))
	}
	keys, err := archive.ParseKeys(secret.Data[v1alpha1.BackupKeyField])
	if err != nil {
		return backupKeyFile{}, fmt.Errorf("reading the host's Secret %s/%s: %w", secret.Namespace, secret.Name, err)
	}
	content := fmt.Appendf(nil, "# Decrypts the backups of Sublet on %q.\n", h.config.Host)
	for _, key := range keys {
		content = fmt.Appendln(content, key.Identity)
	}
	return backupKeyFile{keys: keys, content: content}, nil
}

// recordExport tells doctor that the key has a copy outside the host.
func (h *host) recordExport(ctx context.Context, keyFile backupKeyFile, destination string) error {
	if hostname, err := os.Hostname(); err == nil {
		destination += " on " + hostname
	}
	patch, err := json.Marshal(map[string]metav1.ObjectMeta{"metadata": {Annotations: map[string]string{v1alpha1.ExportedKeyAnnotationPrefix + keyFile.keys[0].ID: destination}}})
	if err != nil {
		return err
	}
	if _, err := h.core.Secrets(v1alpha1.SystemNamespace).Patch(ctx, v1alpha1.BackupKeySecret, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("the key is saved, but recording that on the host failed: %w", err)
	}
	return nil
}

// saveBackupKey saves the host's key in the user's config directory, and says where on output.
func (h *host) saveBackupKey(ctx context.Context, output io.Writer) error {
	keyFile, err := h.readBackupKeys(ctx)
	if err != nil {
		return err
	}
	path, err := keyFile.saveInConfigDir()
	if err != nil {
		return fmt.Errorf("saving the backup key: %w", err)
	}
	_, _ = fmt.Fprintf(output, keySavedMessage+"\n", path)
	return h.recordExport(ctx, keyFile, path)
}

// saveBackupKeyOrWarn is for a command whose own work has succeeded.
func (h *host) saveBackupKeyOrWarn(cmd *cobra.Command, output io.Writer) {
	err := h.saveBackupKey(cmd.Context(), output)
	if apierrors.IsNotFound(err) {
		cmd.PrintErrln("warning: the server has no backup key, so it is of an earlier release, whose backups are not encrypted")
	} else if err != nil {
		cmd.PrintErrf("warning: %s; unless that has been done, have the host's admin run 'sublet server export-key FILE'\n", err)
	}
}

// getKeyDir honours $XDG_CONFIG_HOME on macOS too.
func getKeyDir() (string, error) {
	configDir := os.Getenv("XDG_CONFIG_HOME")
	if !filepath.IsAbs(configDir) {
		var err error
		if configDir, err = os.UserConfigDir(); err != nil {
			return "", err
		}
	}
	return filepath.Join(configDir, "sublet", "backup-keys"), nil
}

// readSavedKeys returns the keys in each file of the key directory, by path. It leaves out files that are not key files.
func readSavedKeys() map[string][]archive.Key {
	dir, err := getKeyDir()
	if err != nil {
		return nil
	}
	files, _ := os.ReadDir(dir) // No key has been saved if the directory is missing.
	saved := map[string][]archive.Key{}
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		content, _ := os.ReadFile(path) // Empty content does not parse.
		if keys, err := archive.ParseKeys(content); err == nil {
			saved[path] = keys
		}
	}
	return saved
}

func listSavedIdentities() (identities []age.Identity) {
	for _, keys := range readSavedKeys() {
		for _, key := range keys {
			identities = append(identities, key.Identity)
		}
	}
	return identities
}

// saveInConfigDir returns the path of a file that already has all the keys, or else of a new one.
func (f backupKeyFile) saveInConfigDir() (string, error) {
	for path, saved := range readSavedKeys() {
		if getKeyIDs(saved).IsSuperset(getKeyIDs(f.keys)) {
			return path, nil
		}
	}
	dir, err := getKeyDir()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	path, err := f.saveAs(filepath.Join(dir, f.keys[0].ID+".txt"))
	for number := 2; errors.Is(err, fs.ErrExist); number++ {
		path, err = f.saveAs(filepath.Join(dir, fmt.Sprintf("%s-%d.txt", f.keys[0].ID, number)))
	}
	return path, err
}

// saveAs fails if path exists, and returns its absolute form.
func (f backupKeyFile) saveAs(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	_, err = file.Write(f.content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(path))
	}
	return filepath.Abs(path)
}

func getKeyIDs(keys []archive.Key) sets.Set[string] {
	ids := sets.New[string]()
	for _, key := range keys {
		ids.Insert(key.ID)
	}
	return ids
}
