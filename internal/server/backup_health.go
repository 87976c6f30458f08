package server

import (
	"context"
	"time"
)

// BackupHealth is the state of the scheduled backups and of their key. Its JSON passes between releases.
type BackupHealth struct {
	Scheduled bool `json:"scheduled"`
	// Newest is zero until the first scheduled backup is complete.
	Newest time.Time `json:"newest,omitzero"`
	// Error is why the last attempt failed, or why the key cannot be read.
	Error string `json:"error,omitempty"`
	// Missing describes the tenants that the newest backup lacks.
	Missing []string `json:"missing,omitempty"`
	// KeyExportedTo is empty until the key that encrypts backups has been exported.
	KeyExportedTo string `json:"keyExportedTo,omitempty"`
}

func (s *server) getBackupHealth(ctx context.Context) *BackupHealth {
	health := &BackupHealth{Scheduled: s.Backups.Dir != "", Newest: s.Backups.newest(), Missing: describeMissing(s.Backups.getMissingTenants())}
	if err := s.monitor.backupError.Load(); err != nil && *err != nil {
		health.Error = oneLine(*err)
	}
	var err error
	if _, health.KeyExportedTo, err = s.loadBackupKeys(ctx); err != nil {
		health.Error = oneLine(err)
	}
	return health
}

// getMissingTenants returns the cause for each tenant that the newest backup lacks.
func (s Schedule) getMissingTenants() map[string]string {
	index, _ := s.readIndex(s.newest()) // A backup of an earlier release has no index.
	return index.Missing
}
