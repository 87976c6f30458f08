package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/store"
)

const (
	// backupName sorts by time. It and indexSuffix are a stored format.
	backupName, indexSuffix = "sublet-20060102T150405Z.backup", ".index"
	backupRetry             = time.Minute
	// incompleteRetryDivisor repeats a daily backup that lacks tenants after 15 minutes.
	incompleteRetryDivisor = 96
	// storeReserve is the free space that backups leave on the store's disk, well above where the store rejects writes.
	storeReserve = 512 << 20
)

// Schedule has the server back itself up. With no Dir it does not.
type Schedule struct {
	Dir   string
	Every time.Duration
	Keep  int
	// Local says that Dir is on the server's own volume, which other replicas do not see. Each replica then takes backups.
	Local bool
}

// NewDefaultSchedule backs up daily into dataDir.
func NewDefaultSchedule(dataDir string) Schedule {
	return Schedule{Dir: filepath.Join(dataDir, "backups"), Every: 24 * time.Hour, Keep: 7, Local: true}
}

// listTimes returns when the backups in the directory were taken, newest first.
func (s Schedule) listTimes() (times []time.Time) {
	files, _ := os.ReadDir(s.Dir) // Writing the next backup reports what is wrong with the directory.
	for _, file := range slices.Backward(files) {
		if taken, err := time.Parse(backupName, file.Name()); err == nil {
			times = append(times, taken)
		}
	}
	return times
}

func (s Schedule) newest() time.Time { return append(s.listTimes(), time.Time{})[0] }

func (s Schedule) path(at time.Time) string { return filepath.Join(s.Dir, at.UTC().Format(backupName)) }

// backUpOnSchedule returns when ctx ends, or at once if there is no schedule.
func (s *server) backUpOnSchedule(ctx context.Context) {
	if s.Backups.Dir == "" {
		return
	}
	if !s.Backups.Local {
		select {
		case <-s.mgr.Elected():
		case <-ctx.Done():
			return
		}
	}
	// A backup that lacks tenants is taken again once, since the cause often passes, as when a Dedicated tenant's pod restarts.
	var incomplete *scheduledBackup
	for pause := time.Duration(0); ; {
		interval := s.Backups.Every
		if incomplete != nil {
			interval = max(time.Second, interval/incompleteRetryDivisor)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(pause, s.Backups.newest().Add(interval).Sub(s.Clock.Now()))):
		}
		backup, err := s.backUpNow(ctx, incomplete)
		s.monitor.backupError.Store(&err)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			klog.FromContext(ctx).Error(err, "The scheduled backup has failed, and will be tried again")
			pause, incomplete = min(backupRetry, s.Backups.Every), nil
		case incomplete == nil && len(backup.Missing) > 0:
			pause, incomplete = 0, &backup
		default:
			pause, incomplete = 0, nil
		}
	}
}

// backUpNow takes a backup and applies retention. The new backup replaces incomplete, if that is set and has no other tenant.
func (s *server) backUpNow(ctx context.Context, incomplete *scheduledBackup) (backup scheduledBackup, _ error) {
	if err := os.MkdirAll(s.Backups.Dir, 0o700); err != nil {
		return backup, err
	}
	if err := s.Backups.removeLeftovers(); err != nil {
		return backup, err
	}
	keys, _, err := s.loadBackupKeys(ctx)
	if err != nil {
		return backup, err
	}
	earlier, _ := s.Backups.listBackups(keyring{keys: keys}) // An unreadable file is never deleted.
	backup, saveErr := s.saveScheduledBackup(ctx, earlier)
	for name, cause := range backup.Missing {
		klog.FromContext(ctx).Error(errors.New(cause), "The scheduled backup lacks a tenant", "tenant", name)
	}
	live := &v1alpha1.TenantList{}
	if err := s.live.List(ctx, live); err != nil {
		return backup, errors.Join(saveErr, fmt.Errorf("listing Tenants for backup retention: %w", err))
	}
	if saveErr != nil {
		return backup, errors.Join(saveErr, s.Backups.removeBackups(selectExpiredAfterFailure(earlier, backup.TenantCRD, live.Items, s.Backups.Keep)))
	}
	var expired []time.Time
	if incomplete != nil && backup.supersedes(incomplete.backupIndex) {
		earlier = slices.DeleteFunc(earlier, func(other scheduledBackup) bool { return other.taken.Equal(incomplete.taken) })
		expired = append(expired, incomplete.taken)
	}
	return backup, s.Backups.removeBackups(append(expired, selectExpiredBackups(slices.Insert(earlier, 0, backup), live.Items, s.Backups.Keep)...))
}

// selectExpiredAfterFailure lets a full volume recover once keep is lowered. It selects nothing
// unless the newest backup is of this host, whose Tenant CRD has the UID tenantCRD.
func selectExpiredAfterFailure(earlier []scheduledBackup, tenantCRD types.UID, live []v1alpha1.Tenant, keep int) []time.Time {
	if len(earlier) == 0 || tenantCRD == "" || earlier[0].TenantCRD != tenantCRD {
		return nil
	}
	return selectExpiredBackups(earlier, live, keep)
}

func (s Schedule) removeBackups(times []time.Time) error {
	for _, taken := range times {
		if err := os.Remove(s.path(taken)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return s.removeLeftovers()
}

func (s *server) saveScheduledBackup(ctx context.Context, earlier []scheduledBackup) (scheduledBackup, error) {
	backup, crd := scheduledBackup{taken: s.Clock.Now().Truncate(time.Second)}, &extensionsv1.CustomResourceDefinition{}
	if err := s.live.Get(ctx, client.ObjectKey{Name: "tenants." + v1alpha1.GroupVersion().Group}, crd); err != nil {
		return backup, fmt.Errorf("reading the Tenant CRD: %w", err)
	}
	marker, err := s.advanceMarker(ctx, earlier)
	if err != nil {
		return backup, err
	}
	err = archive.Save(s.Backups.path(backup.taken), func(output io.Writer) (err error) {
		if s.Backups.Local {
			output = reserveWriter{output, s.data.Usage}
		}
		if backup.backupIndex, err = s.writeBackup(ctx, output); err != nil {
			return err
		}
		backup.TenantCRD, backup.Store = crd.UID, marker
		return s.Backups.writeIndex(backup.taken, backup.backupIndex) // Before the backup gets its name, so that none lacks one.
	})
	backup.TenantCRD = crd.UID // Retention needs it after a failure too.
	return backup, err
}

// removeLeftovers deletes the temporary files of a server that was killed, and each index whose backup is gone.
func (s Schedule) removeLeftovers() error {
	files, err := os.ReadDir(s.Dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		isLeftover, _ := filepath.Match(".sublet-*.backup.*", file.Name()) // The pattern is valid.
		if name, isIndex := strings.CutSuffix(file.Name(), ".backup"+indexSuffix); isIndex && strings.HasPrefix(name, "sublet-") {
			_, err := os.Lstat(filepath.Join(s.Dir, name+".backup"))
			isLeftover = errors.Is(err, fs.ErrNotExist)
		}
		if !isLeftover {
			continue
		}
		if err := os.Remove(filepath.Join(s.Dir, file.Name())); err != nil {
			return err
		}
	}
	return nil
}

// reserveWriter fails before it uses the disk space that the store needs.
type reserveWriter struct {
	output   io.Writer
	getUsage func() store.Usage
}

func (w reserveWriter) Write(p []byte) (int, error) {
	if free := w.getUsage().Free; free < storeReserve {
		return 0, fmt.Errorf("the store's disk has only %d MiB left; grow it, or set --backup-dir to another disk", free>>20)
	}
	return w.output.Write(p)
}
