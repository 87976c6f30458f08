package archive

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strings"
	"testing"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
)

func generateIdentity(t *testing.T) *age.HybridIdentity {
	t.Helper()
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		t.Fatal(err)
	}
	return identity
}

func TestParseIdentitiesAcceptsEditedFiles(t *testing.T) {
	key := generateIdentity(t).String()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("# comment\r\n" + key + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"no newline": key, "CRLF": "# comment\r\n\r\n" + key + "\r\n", "BOM": "\ufeff# comment\n" + key, "spaces": "  # comment\n \t" + key + " \n \n",
		"lower case": strings.ToLower(key), "UTF-16": utf16,
	} {
		identities, err := ParseIdentities(strings.NewReader(content))
		if err != nil || len(identities) != 1 || identities[0].(*age.HybridIdentity).String() != key {
			t.Errorf("%s: got %d identities, error %v", name, len(identities), err)
		}
	}
	for name, content := range map[string]string{"empty": "", "public key": "age1pq1abc", "truncated": key[:len(key)-1], "too large": strings.Repeat("#", maxKeyFileSize) + "\n" + key} {
		if _, err := ParseIdentities(strings.NewReader(content)); err == nil || strings.Contains(err.Error(), key[20:40]) {
			t.Errorf("%s: got error %v", name, err)
		}
	}
}

func TestEncryptedSpoolWritesNoPlaintext(t *testing.T) {
	spool, err := NewEncryptedSpool(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer spool.Close()
	expected := bytes.Repeat([]byte("hunter2 "), 20000)
	if _, err := spool.Write(expected); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		reader, err := spool.NewReader()
		if err != nil {
			t.Fatal(err)
		}
		if actual, err := io.ReadAll(reader); err != nil || !bytes.Equal(actual, expected) {
			t.Fatalf("read %d bytes, expected %d: %v", len(actual), len(expected), err)
		}
	}
	stored, err := io.ReadAll(io.NewSectionReader(spool.file, 0, math.MaxInt64))
	if err != nil || len(stored) < len(expected) || bytes.Contains(stored, []byte("hunter2")) {
		t.Errorf("the file has %d bytes, with plaintext or error %v", len(stored), err)
	}
	for _, identities := range [][]age.Identity{nil, {generateIdentity(t)}} {
		if _, err := Decrypt(bytes.NewReader(stored), identities...); !errors.Is(err, ErrNoMatchingKey) {
			t.Errorf("decrypting with %d other keys: got %v", len(identities), err)
		}
	}
}
