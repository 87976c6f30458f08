package server

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/tenant"
)

// backupIndex lies beside a scheduled backup, so that retention need not decrypt any. It has no secret. Its JSON is a stored format.
type backupIndex struct {
	// TenantCRD is the UID of that CRD. Another value means that the host, or all its Tenants, were lost since.
	TenantCRD types.UID   `json:"tenantCRD,omitempty"`
	Store     storeMarker `json:"store"`
	// Tenants and Missing are keyed by name. Missing has the cause for each tenant that could not be backed up.
	Tenants map[string]indexedTenant `json:"tenants"`
	Missing map[string]string        `json:"missing,omitempty"`
}

type indexedTenant struct {
	// UID is empty for a backup from before UIDs were recorded.
	UID       types.UID `json:"uid,omitempty"`
	RestoreID string    `json:"restoreID,omitempty"`
}

// scheduledBackup is one file in the backup directory.
type scheduledBackup struct {
	backupIndex
	taken time.Time
}

func (i backupIndex) addItem(item archive.Item) {
	if item.Tenant != nil {
		i.Tenants[item.Tenant.Name] = indexedTenant{UID: item.Tenant.UID, RestoreID: tenant.GetRestoreID(item.Tenant)}
	}
}

func (i backupIndex) hasTenant(live *v1alpha1.Tenant) bool {
	saved, found := i.Tenants[live.Name]
	return found && (saved.UID == "" || saved.UID == live.UID)
}

// supersedes reports whether the backup has every tenant of earlier, with no restore or older store in between.
func (i backupIndex) supersedes(earlier backupIndex) bool {
	for name, saved := range earlier.Tenants {
		if current, found := i.Tenants[name]; !found || current != saved {
			return false
		}
	}
	return i.Store.Epoch.Equal(earlier.Store.Epoch)
}

// hasLostWrites reports whether the backup has writes to live that the store, now at current, lost when it went back in time.
// A Dedicated tenant has a store of its own, and a restore of the tenant settles the loss.
func (i backupIndex) hasLostWrites(live *v1alpha1.Tenant, current storeMarker) bool {
	return i.hasTenant(live) && !i.Store.Epoch.Equal(current.Epoch) &&
		live.Spec.Mode != v1alpha1.ModeDedicated && i.Tenants[live.Name].RestoreID == tenant.GetRestoreID(live)
}

func (s Schedule) indexPath(taken time.Time) string { return s.path(taken) + indexSuffix }

func (s Schedule) writeIndex(taken time.Time, index backupIndex) error {
	return archive.Save(s.indexPath(taken), func(w io.Writer) error { return json.NewEncoder(w).Encode(index) })
}

func (s Schedule) readIndex(taken time.Time) (index backupIndex, _ error) {
	content, err := os.ReadFile(s.indexPath(taken))
	if err != nil {
		return index, err
	}
	err = json.Unmarshal(content, &index)
	return index, err
}

// scanBackup builds the index of a backup that has none, such as one of an earlier release.
func (s Schedule) scanBackup(taken time.Time, keys keyring) (backupIndex, error) {
	index := backupIndex{Tenants: map[string]indexedTenant{}}
	file, err := os.Open(s.path(taken))
	if err != nil {
		return index, err
	}
	defer file.Close()
	plaintext, err := keys.decrypt(file)
	if err != nil {
		return index, err
	}
	return index, archive.Read(plaintext, func(item archive.Item) error {
		index.addItem(item)
		return nil
	})
}

// listBackups returns the backups newest first, and an error for each file that has no index and cannot be read.
func (s Schedule) listBackups(keys keyring) (backups []scheduledBackup, unreadable []error) {
	for _, taken := range s.listTimes() {
		index, err := s.readIndex(taken)
		if err != nil {
			index, err = s.scanBackup(taken, keys)
		}
		if err != nil {
			unreadable = append(unreadable, fmt.Errorf("%s: %w", s.path(taken), err))
			continue
		}
		backups = append(backups, scheduledBackup{backupIndex: index, taken: taken})
	}
	return backups, unreadable
}
