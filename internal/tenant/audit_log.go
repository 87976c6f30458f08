package tenant

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// An audit log is rotated at this size, and this many old files are kept.
const auditMiB, auditFiles = 100, 3

// auditLog writes DIRECTORY/NAME.log. The file NAME.uid beside it has the UID of the Tenant that the log belongs to.
type auditLog struct {
	directory string
	// name, uid and created are the Tenant's.
	name, uid string
	created   time.Time

	mu     sync.Mutex
	writer *lumberjack.Logger
}

func newAuditLog(directory string, tenant *v1alpha1.Tenant) *auditLog {
	return &auditLog{directory: directory, name: tenant.Name, uid: string(tenant.UID), created: tenant.CreationTimestamp.Time}
}

// Write opens the log on first use, so a tenant without auditing has no files.
func (l *auditLog) Write(event []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writer == nil {
		if err := l.acquireFiles(); err != nil {
			return 0, fmt.Errorf("opening the audit log of tenant %q: %w", l.name, err)
		}
		l.writer = &lumberjack.Logger{Filename: l.getPath(".log"), MaxSize: auditMiB, MaxBackups: auditFiles}
	}
	return l.writer.Write(event)
}

// Close implements io.Closer.
func (l *auditLog) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writer == nil {
		return nil
	}
	return l.writer.Close()
}

func (l *auditLog) getPath(extension string) string {
	return filepath.Join(l.directory, l.name+extension)
}

// acquireFiles archives the logs of a deleted Tenant of the same name, which this one would append to and rotate away.
func (l *auditLog) acquireFiles() error {
	if err := os.MkdirAll(l.directory, 0o700); err != nil {
		return err
	}
	previous, err := l.findPreviousOwner()
	if err == nil && previous != "" {
		err = l.archiveFiles(filepath.Join(l.directory, "deleted", l.name+"."+previous))
	}
	if err != nil {
		return err
	}
	return os.WriteFile(l.getPath(".uid"), []byte(l.uid), 0o600)
}

// findPreviousOwner identifies the other Tenant that the existing log belongs to, or returns "".
func (l *auditLog) findPreviousOwner() (string, error) {
	uid, err := os.ReadFile(l.getPath(".uid"))
	switch {
	case string(uid) == l.uid:
		return "", nil
	case len(uid) > 0:
		return string(uid), nil
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", err
	}
	// Earlier releases wrote no UID. A log that ends before this Tenant was created is another's.
	info, err := os.Stat(l.getPath(".log"))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil || !info.ModTime().Before(l.created):
		return "", err
	}
	return info.ModTime().UTC().Format("20060102T150405Z"), nil
}

func (l *auditLog) archiveFiles(destination string) error {
	entries, err := os.ReadDir(l.directory)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(destination, 0o700); err != nil {
		return err
	}
	// A rotated file has a timestamp after the name. No Tenant's name can match it, since it has an upper-case T.
	pattern := regexp.MustCompile(`^` + regexp.QuoteMeta(l.name) + `(-\d{4}-\d\d-\d\dT[-.\d]+)?\.log$`)
	for _, entry := range entries {
		if !pattern.MatchString(entry.Name()) {
			continue
		}
		if err := os.Rename(filepath.Join(l.directory, entry.Name()), filepath.Join(destination, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
