package archive

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// agePrefix starts every binary age file.
	agePrefix      = "age-encryption.org/"
	maxKeyFileSize = 1 << 20
)

// ErrNoMatchingKey reports an encrypted file that none of the given identities decrypts.
var ErrNoMatchingKey = errors.New("it is encrypted, and no available key decrypts it")

// ReadKeyLines returns the keys in an age identity or recipient file, without comments and blank lines.
// It accepts a byte order mark, UTF-16, CRLF and spaces around each line.
func ReadKeyLines(r io.Reader) ([]string, error) {
	content, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxKeyFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(content) > maxKeyFileSize {
		return nil, fmt.Errorf("it is larger than %d MiB, so it is not a key file", maxKeyFileSize>>20)
	}
	var keys []string
	for line := range strings.FieldsFuncSeq(string(content), func(r rune) bool { return r == '\r' || r == '\n' }) {
		// Concatenated files can have a byte order mark on any line.
		if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line != "" && !strings.HasPrefix(line, "#") {
			keys = append(keys, line)
		}
	}
	return keys, nil
}

// ParseIdentities reads the private keys of an age identity file, in either letter case. Its errors never include a key.
func ParseIdentities(r io.Reader) ([]age.Identity, error) {
	keys, err := ReadKeyLines(r)
	if err != nil {
		return nil, err
	}
	identities, err := age.ParseIdentities(strings.NewReader(strings.ToUpper(strings.Join(keys, "\n"))))
	if err != nil {
		return nil, fmt.Errorf("expected age private keys (AGE-SECRET-KEY-...), one per line: %w", err)
	}
	return identities, nil
}

// ReadIdentityFile is ParseIdentities for the file at path.
func ReadIdentityFile(path string) ([]age.Identity, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the key file: %w", err)
	}
	defer file.Close()
	identities, err := ParseIdentities(file)
	if err != nil {
		return nil, fmt.Errorf("reading the key file %s: %w", path, err)
	}
	return identities, nil
}

// IsEncrypted reports whether r starts with an age header. It consumes nothing.
func IsEncrypted(r *bufio.Reader) bool {
	prefix, _ := r.Peek(len(agePrefix)) // The next read returns the error.
	return bytes.Equal(prefix, []byte(agePrefix))
}

// Decrypt returns the plaintext of an age file, and any other content unchanged.
func Decrypt(r io.Reader, identities ...age.Identity) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	if !IsEncrypted(buffered) {
		return buffered, nil
	}
	// age rejects an empty list before it parses the header, which would hide damage.
	plaintext, err := age.Decrypt(buffered, append([]age.Identity{noIdentity{}}, identities...)...)
	if _, noMatch := errors.AsType[*age.NoIdentityMatchError](err); noMatch {
		return nil, ErrNoMatchingKey
	}
	if err != nil {
		return nil, fmt.Errorf("it is damaged or cut short: %w", err)
	}
	// Callers would take a damaged first chunk for a file of another type.
	buffered = bufio.NewReader(plaintext)
	if _, err := buffered.Peek(1); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("it is damaged or cut short: %w", err)
	}
	return buffered, nil
}

// noIdentity matches no file.
type noIdentity struct{}

func (noIdentity) Unwrap([]*age.Stanza) ([]byte, error) { return nil, age.ErrIncorrectIdentity }
