package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/spf13/cobra"

	"github.com/sublet-dev/sublet/internal/archive"
)

// recipientFlags name the age public keys that a snapshot is encrypted to.
type recipientFlags struct{ keys, files []string }

func addRecipientFlags(cmd *cobra.Command) *recipientFlags {
	flags := &recipientFlags{}
	cmd.Flags().StringArrayVarP(&flags.keys, "recipient", "r", nil, "encrypt the snapshot to this age public key; can be repeated")
	cmd.Flags().StringArrayVarP(&flags.files, "recipients-file", "R", nil, "encrypt the snapshot to the age public keys in this file; can be repeated")
	return flags
}

// parseRecipients returns no recipient only if neither flag was given.
func (f *recipientFlags) parseRecipients() (recipients []age.Recipient, _ error) {
	for _, key := range f.keys {
		parsed, err := parseRecipientLines(strings.NewReader(key))
		if err != nil {
			return nil, fmt.Errorf("--recipient: %w", err)
		}
		recipients = append(recipients, parsed...)
	}
	for _, path := range f.files {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--recipients-file: %w", err)
		}
		parsed, err := parseRecipientLines(file)
		if err := errors.Join(err, file.Close()); err != nil {
			return nil, fmt.Errorf("--recipients-file %s: %w", path, err)
		}
		recipients = append(recipients, parsed...)
	}
	return recipients, nil
}

// parseRecipientLines accepts keys in either letter case. Its errors never include a private key.
func parseRecipientLines(from io.Reader) ([]age.Recipient, error) {
	keys, err := archive.ReadKeyLines(from)
	if err != nil {
		return nil, err
	}
	text := strings.ToLower(strings.Join(keys, "\n"))
	switch {
	case len(keys) == 0:
		return nil, errors.New("it has no recipient")
	case strings.Contains(text, "age-secret-key-"):
		return nil, errors.New("it has a private key; pass the public key, which 'age-keygen -y' prints")
	}
	recipients, err := age.ParseRecipients(strings.NewReader(text)) //nolint:staticcheck // The key is the user's choice, and existing age1... keys are X25519.
	if err != nil {
		return nil, fmt.Errorf("expected age public keys (age1...): %w", err)
	}
	return recipients, nil
}

// writeEncrypted encrypts what write produces, if there are recipients. It finishes the age stream only if write succeeds.
func writeEncrypted(to io.Writer, recipients []age.Recipient, write func(io.Writer) error) error {
	if len(recipients) == 0 {
		return write(to)
	}
	encrypted, err := age.Encrypt(to, recipients...)
	if err != nil {
		return fmt.Errorf("encrypting the snapshot: %w", err)
	}
	if err := write(encrypted); err != nil {
		return err
	}
	return encrypted.Close()
}

func readIdentityFiles(paths []string) (identities []age.Identity, _ error) {
	for _, path := range paths {
		parsed, err := archive.ReadIdentityFile(path)
		if err != nil {
			return nil, err
		}
		identities = append(identities, parsed...)
	}
	return identities, nil
}

// decryptSnapshot returns an unencrypted snapshot unchanged.
func decryptSnapshot(from io.Reader, identities []age.Identity) (io.Reader, error) {
	plaintext, err := archive.Decrypt(from, identities...)
	if errors.Is(err, archive.ErrNoMatchingKey) {
		return nil, fmt.Errorf("%w; pass --identity with a recipient's private key, or for a server's backup use 'sublet server restore'", err)
	}
	if err != nil {
		return nil, err
	}
	return &decryptedSnapshot{plaintext}, nil
}

// decryptedSnapshot names the likely cause of an authentication failure in the age stream.
type decryptedSnapshot struct{ plaintext io.Reader }

func (d *decryptedSnapshot) Read(into []byte) (int, error) {
	count, err := d.plaintext.Read(into)
	if _, isIOError := errors.AsType[*os.PathError](err); err != nil && !isIOError && !errors.Is(err, io.EOF) {
		return count, fmt.Errorf("it is damaged or cut short: %w", err)
	}
	return count, err
}
