package cli

import (
	"errors"
	"os"
	"testing"

	"filippo.io/age"

	"github.com/sublet-dev/sublet/internal/archive"
)

func TestSavingAKeyOverwritesNoOther(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	generateKeyFile := func() backupKeyFile {
		identity, err := age.GenerateHybridIdentity()
		if err != nil {
			t.Fatal(err)
		}
		keys, err := archive.ParseKeys([]byte(identity.String()))
		if err != nil {
			t.Fatal(err)
		}
		return backupKeyFile{keys: keys, content: []byte(identity.String())}
	}
	first, second := generateKeyFile(), generateKeyFile()
	occupied, err := first.saveInConfigDir()
	if err := errors.Join(err, os.WriteFile(occupied, second.content, 0o600)); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if path, err := first.saveInConfigDir(); err != nil || path == occupied {
			t.Fatalf("saved to %s: %v", path, err)
		}
	}
	if saved := readSavedKeys(); len(saved) != 2 || saved[occupied][0].ID != second.keys[0].ID {
		t.Errorf("expected 2 files, with the second key in %s; got %d files", occupied, len(saved))
	}
}
