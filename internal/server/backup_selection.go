package server

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// lostWritesPreference is how long, after the store went back in time, a restore prefers the backup from before that.
const lostWritesPreference = 7 * 24 * time.Hour

// selectExpiredBackups takes backups newest first, starting with the one just written. It retains:
//   - the newest keep backups, and for each live Tenant the newest keep that have it;
//   - for each live Tenant, the last backup before each time that the store went back, until the tenant is restored;
//   - backups of another host, whose Tenants are absent here although nobody deleted them.
func selectExpiredBackups(backups []scheduledBackup, live []v1alpha1.Tenant, keep int) (expired []time.Time) {
	type tenantEpoch struct {
		uid   types.UID
		epoch int64
	}
	backupCount, tenantCounts, retainedEpochs := 0, map[types.UID]int{}, sets.New[tenantEpoch]()
	for _, backup := range backups {
		if backup.TenantCRD != "" && backup.TenantCRD != backups[0].TenantCRD {
			continue
		}
		backupCount++
		retained := backupCount <= keep
		for i := range live {
			tenant := &live[i]
			if !backup.hasTenant(tenant) {
				continue
			}
			tenantCounts[tenant.UID]++
			retained = retained || tenantCounts[tenant.UID] <= keep
			if epoch := (tenantEpoch{tenant.UID, backup.Store.Epoch.Unix()}); backup.hasLostWrites(tenant, backups[0].Store) && !retainedEpochs.Has(epoch) {
				retainedEpochs.Insert(epoch)
				retained = true
			}
		}
		if !retained {
			expired = append(expired, backup.taken)
		}
	}
	return expired
}

// selectBackupsToRestore takes backups newest first, and returns the time of the one to use for each tenant name.
// With no names it covers the live Tenants, and those that existed at the last backup that knew of any.
// A backup with writes that the store has lost is preferred if the store went back after preferLostSince.
func selectBackupsToRestore(backups []scheduledBackup, live []v1alpha1.Tenant, names []string, preferLostSince time.Time) map[string]time.Time {
	liveByName := map[string]*v1alpha1.Tenant{}
	for i := range live {
		liveByName[live[i].Name] = &live[i]
	}
	candidates := sets.New(names...)
	if len(names) == 0 {
		candidates = sets.KeySet(liveByName)
		if i := slices.IndexFunc(backups, func(backup scheduledBackup) bool { return len(backup.Tenants) > 0 }); i >= 0 {
			candidates = candidates.Union(sets.KeySet(backups[i].Tenants)).Union(sets.KeySet(backups[i].Missing))
		}
	}
	selected := map[string]time.Time{}
	for name := range candidates {
		tenant := liveByName[name]
		preferences := []func(scheduledBackup) bool{
			func(backup scheduledBackup) bool {
				return tenant != nil && backups[0].Store.Epoch.After(preferLostSince) && backup.hasLostWrites(tenant, backups[0].Store)
			},
			func(backup scheduledBackup) bool { return tenant != nil && backup.hasTenant(tenant) },
			func(backup scheduledBackup) bool {
				_, found := backup.Tenants[name]
				return found
			},
		}
		for _, matches := range preferences {
			if i := slices.IndexFunc(backups, matches); i >= 0 {
				selected[name] = backups[i].taken
				break
			}
		}
	}
	return selected
}
