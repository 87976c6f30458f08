package server

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	"filippo.io/age"

	"github.com/sublet-dev/sublet/internal/archive"
)

// maxMissingDetails keeps the warnings about a backup within the size limit of HTTP trailers.
const maxMissingDetails = 5

// writeBackup encrypts a backup into output, and returns which tenants it has and lacks, also when it fails.
func (s *server) writeBackup(ctx context.Context, output io.Writer) (backupIndex, error) {
	index := backupIndex{Tenants: map[string]indexedTenant{}, Missing: map[string]string{}}
	keys, _, err := s.loadBackupKeys(ctx)
	if err != nil {
		return index, err
	}
	encrypted, err := age.Encrypt(output, keys[0].Recipient)
	if err != nil {
		return index, err
	}
	err = archive.Write(encrypted, archive.Header{Taken: s.Clock.Now(), Authority: s.entrance.authority}, func(add func(archive.Item) error) error {
		return s.tenants.Backup(ctx, func(item archive.Item) error {
			index.addItem(item)
			return add(item)
		}, func(name string, cause error) { index.Missing[name] = oneLine(cause) })
	})
	if err != nil {
		return index, err
	}
	return index, encrypted.Close()
}

func (s *server) serveBackup(w http.ResponseWriter, r *http.Request) error {
	index, err := s.writeBackup(r.Context(), w)
	if err != nil {
		return err
	}
	for _, warning := range describeMissing(index.Missing) {
		w.Header().Add(WarningTrailer, warning)
	}
	return nil
}

// describeMissing takes the cause for each tenant name that a backup lacks.
func describeMissing(missing map[string]string) (messages []string) {
	for i, name := range slices.Sorted(maps.Keys(missing)) {
		if i == maxMissingDetails {
			return append(messages, fmt.Sprintf("the backup lacks %d more tenants", len(missing)-i))
		}
		messages = append(messages, fmt.Sprintf("the backup lacks the tenant %s: %.400s", name, missing[name]))
	}
	return messages
}
