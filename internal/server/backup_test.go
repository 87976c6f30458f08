package server

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/store"
)

func getDay(number int) time.Time { return time.Date(2027, 1, number, 0, 0, 0, 0, time.UTC) }

// newBackup has the space-separated tenants, each with its name as its UID.
func newBackup(day int, names string, edits ...func(*scheduledBackup)) scheduledBackup {
	backup := scheduledBackup{taken: getDay(day), backupIndex: backupIndex{TenantCRD: "here", Tenants: map[string]indexedTenant{}}}
	for name := range strings.FieldsSeq(names) {
		backup.Tenants[name] = indexedTenant{UID: types.UID(name)}
	}
	for _, edit := range edits {
		edit(&backup)
	}
	return backup
}

func newLiveTenants(names string, edits ...func(*v1alpha1.Tenant)) (tenants []v1alpha1.Tenant) {
	for name := range strings.FieldsSeq(names) {
		tenant := v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
		for _, edit := range edits {
			edit(&tenant)
		}
		tenants = append(tenants, tenant)
	}
	return tenants
}

func setNewEpoch(backup *scheduledBackup)  { backup.Store.Epoch = getDay(3) }
func setOtherHost(backup *scheduledBackup) { backup.TenantCRD = "elsewhere" }
func setDedicated(tenant *v1alpha1.Tenant) { tenant.Spec.Mode = v1alpha1.ModeDedicated }
func setRestored(tenant *v1alpha1.Tenant) {
	tenant.Annotations = map[string]string{"sublet.dev/edition": "new"}
}

func newRolledBackHistory() []scheduledBackup {
	return []scheduledBackup{newBackup(4, "a", setNewEpoch), newBackup(3, "a", setNewEpoch), newBackup(2, "a"), newBackup(1, "a")}
}

func TestSelectExpiredBackups(t *testing.T) {
	brokenSinceDay4 := []scheduledBackup{newBackup(6, "a"), newBackup(5, "a"), newBackup(4, "a"), newBackup(3, "a b"), newBackup(2, "a b"), newBackup(1, "a b")}
	for name, c := range map[string]struct {
		backups     []scheduledBackup
		live        []v1alpha1.Tenant
		expiredDays []int
	}{
		"broken tenant":               {brokenSinceDay4, newLiveTenants("a b"), []int{4, 1}},
		"deleted tenant":              {brokenSinceDay4, newLiveTenants("a"), []int{4, 3, 2, 1}},
		"reused name":                 {brokenSinceDay4, newLiveTenants("b", func(tenant *v1alpha1.Tenant) { tenant.UID = "new" }), []int{4, 3, 2, 1}},
		"older store":                 {newRolledBackHistory(), newLiveTenants("a"), []int{1}},
		"older store, since restored": {newRolledBackHistory(), newLiveTenants("a", setRestored), []int{2, 1}},
		"older store, Dedicated":      {newRolledBackHistory(), newLiveTenants("a", setDedicated), []int{2, 1}},
		"another host":                {[]scheduledBackup{newBackup(4, ""), newBackup(3, ""), newBackup(2, ""), newBackup(1, "a", setOtherHost)}, nil, []int{2}},
	} {
		var expiredDays []int
		for _, taken := range selectExpiredBackups(c.backups, c.live, 2) {
			expiredDays = append(expiredDays, taken.Day())
		}
		if diff := cmp.Diff(c.expiredDays, expiredDays); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestRetentionAfterAFailedBackup(t *testing.T) {
	earlier := []scheduledBackup{newBackup(2, "a"), newBackup(1, "a")}
	for i := range earlier {
		earlier[i].TenantCRD = "this-host"
	}
	if expired := selectExpiredAfterFailure(earlier, "this-host", nil, 1); len(expired) != 1 || !expired[0].Equal(earlier[1].taken) {
		t.Errorf("got %v, expected only the older backup to expire", expired)
	}
	if expired := selectExpiredAfterFailure(earlier, "another-host", nil, 1); len(expired) > 0 {
		t.Errorf("got %v, expected another host's backups to stay", expired)
	}
}

func TestSelectBackupsToRestore(t *testing.T) {
	history := []scheduledBackup{newBackup(3, "a"), newBackup(2, "a b"), newBackup(1, "a b deleted")}
	reusedName := []scheduledBackup{newBackup(2, "", func(backup *scheduledBackup) { backup.Tenants["a"] = indexedTenant{UID: "other"} }), newBackup(1, "a")}
	for name, c := range map[string]struct {
		backups            []scheduledBackup
		live               []v1alpha1.Tenant
		names              []string
		preferLostSinceDay int
		expectedDays       map[string]int
	}{
		"the newest that has each":    {history, newLiveTenants("a b new"), nil, 1, map[string]int{"a": 3, "b": 2}},
		"a deleted tenant by name":    {history, newLiveTenants("a b"), []string{"deleted"}, 1, map[string]int{"deleted": 1}},
		"identity before age":         {reusedName, newLiveTenants("a"), nil, 1, map[string]int{"a": 1}},
		"a recent rollback":           {newRolledBackHistory(), newLiveTenants("a"), nil, 1, map[string]int{"a": 2}},
		"an old rollback":             {newRolledBackHistory(), newLiveTenants("a"), nil, 9, map[string]int{"a": 4}},
		"a rollback that is repaired": {newRolledBackHistory(), newLiveTenants("a", setRestored), nil, 1, map[string]int{"a": 4}},
		"an empty host":               {[]scheduledBackup{newBackup(2, ""), newBackup(1, "a", setOtherHost)}, nil, nil, 1, map[string]int{"a": 1}},
	} {
		selectedDays := map[string]int{}
		for tenant, taken := range selectBackupsToRestore(c.backups, c.live, c.names, getDay(c.preferLostSinceDay)) {
			selectedDays[tenant] = taken.Day()
		}
		if diff := cmp.Diff(c.expectedDays, selectedDays); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestARetrySupersedesOnlyWhatItCovers(t *testing.T) {
	earlier := newBackup(1, "a b").backupIndex
	if !newBackup(2, "a b c").supersedes(earlier) || newBackup(2, "a c").supersedes(earlier) || newBackup(3, "a b", setNewEpoch).supersedes(earlier) {
		t.Error("expected only a backup with the same tenants and epoch to supersede")
	}
}

func TestBackupIndexKeepsItsJSONNames(t *testing.T) {
	checkGoldenJSON(t, `{"tenantCRD": "c", "store": {"epoch": "2027-01-01T00:00:00Z", "sequence": 2}, "tenants": {"a": {"uid": "u", "restoreID": "r"}}, "missing": {"b": "cause"}}`, backupIndex{
		TenantCRD: "c", Store: storeMarker{Epoch: getDay(1), Sequence: 2}, Tenants: map[string]indexedTenant{"a": {UID: "u", RestoreID: "r"}}, Missing: map[string]string{"b": "cause"},
	})
}

func TestListBackupsReadsFilesWithNoIndex(t *testing.T) {
	schedule := Schedule{Dir: t.TempDir()}
	unencrypted, readErr := os.ReadFile("../../test/integration/testdata/stored/format-1/server.backup")
	identity, err := age.GenerateHybridIdentity()
	if err := errors.Join(readErr, err); err != nil {
		t.Fatal(err)
	}
	encrypted, err := age.EncryptReader(bytes.NewReader(unencrypted), identity.Recipient())
	if err != nil {
		t.Fatal(err)
	}
	for day, content := range map[int]io.Reader{1: bytes.NewReader(unencrypted), 2: encrypted} {
		if err := archive.Save(schedule.path(getDay(day)), func(w io.Writer) error {
			_, err := io.Copy(w, content)
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
	backups, unreadable := schedule.listBackups(keyring{})
	if len(backups) != 1 || !backups[0].hasTenant(&newLiveTenants("virtual")[0]) || len(unreadable) != 1 || !errors.Is(unreadable[0], archive.ErrNoMatchingKey) {
		t.Errorf("with no key, got %v and errors %v", backups, unreadable)
	}
	if backups, unreadable = schedule.listBackups(keyring{keys: []archive.Key{{Identity: identity}}}); len(backups) != 2 || !backups[0].taken.Equal(getDay(2)) {
		t.Errorf("with the key, got %v and errors %v", backups, unreadable)
	}
}

func TestLocalBackupsLeaveTheStoreItsDiskSpace(t *testing.T) {
	for free, expectedSize := range map[int64]int{storeReserve: 1, storeReserve - 1: 0} {
		var output bytes.Buffer
		_, err := reserveWriter{&output, func() store.Usage { return store.Usage{Free: free} }}.Write([]byte("x"))
		if output.Len() != expectedSize || (err == nil) != (expectedSize > 0) {
			t.Errorf("with %d bytes free, wrote %d: %v", free, output.Len(), err)
		}
	}
}
