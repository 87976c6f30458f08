package server

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/tenant"
)

// restoreSource is one backup that a restore reads.
type restoreSource struct {
	// name starts the errors about it.
	name string
	open func() (io.Reader, error)
	io.Closer
	// skip leaves out the tenants that another source provides. It is nil for an uploaded backup.
	skip   func(saved *v1alpha1.Tenant) bool
	header archive.Header
}

// restore changes nothing until it has read all the backups that it needs.
func (s *server) restore(w http.ResponseWriter, r *http.Request) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	query, say := r.URL.Query(), teller(w)
	sources, err := s.openSources(r, say)
	defer func() {
		for _, source := range sources {
			_ = source.Close() // It was only read.
		}
	}()
	if err == nil {
		err = checkSources(sources, query["tenant"])
	}
	if err != nil {
		return fmt.Errorf("nothing was restored, since %w", err)
	}
	var failures []error
	savedUIDs := map[string]types.UID{}
	for _, source := range sources {
		say("The backup is from " + source.header.Taken.UTC().Format(time.RFC3339) + ".")
		plaintext, err := source.open()
		if err == nil {
			options := tenant.RestoreOptions{Only: query["tenant"], Overwrite: query.Has("overwrite"), Skip: func(saved *v1alpha1.Tenant) bool {
				savedUIDs[saved.Name] = saved.UID
				return source.skip != nil && source.skip(saved)
			}}
			err = s.tenants.Restore(r.Context(), plaintext, options, func(name, outcome string) { say(name + ": " + outcome) })
		}
		failures = append(failures, err)
	}
	if err := errors.Join(failures...); err != nil {
		return err
	}
	authority := sources[0].header.Authority
	_, parseErr := authority.TLS()
	if isRestorable := parseErr == nil; !isRestorable || query.Has("tenant") || bytes.Equal(authority.Key, s.entrance.authority.Key) {
		return nil
	}
	hasOthers, err := s.tenants.HasOtherTenants(r.Context(), savedUIDs)
	if err != nil {
		return err
	}
	if hasOthers {
		say("The endpoint keeps its authority, which the kubeconfigs of tenants that are not from this backup trust.")
		return nil
	}
	say("The endpoint's authority is restored too. If it has a domain, restart the server for old kubeconfigs to trust it.")
	return s.entrance.publish(r.Context(), map[string][]byte{restoredCertKey: authority.Cert, restoredKeyKey: authority.Key})
}

// checkSources reads each source to its end, and sets its header.
func checkSources(sources []*restoreSource, requiredTenants []string) error {
	var available []string
	for _, source := range sources {
		plaintext, err := source.open()
		var names []string
		if err == nil {
			source.header, names, err = archive.Check(plaintext)
		}
		if err != nil {
			return fmt.Errorf("%s cannot be read: %w", source.name, err)
		}
		available = append(available, names...)
	}
	for _, name := range requiredTenants {
		if !slices.Contains(available, name) {
			return fmt.Errorf("the backup has no tenant %q", name)
		}
	}
	return nil
}

// openSources returns at least one source unless it fails. The caller closes those it returns, also on failure.
func (s *server) openSources(r *http.Request, say func(string)) ([]*restoreSource, error) {
	hostKeys, _, err := s.loadBackupKeys(r.Context())
	if err != nil {
		return nil, err
	}
	keys := keyring{keys: hostKeys}
	for _, encoded := range r.Header.Values(FileKeyHeader) {
		fileKey, err := hex.DecodeString(encoded)
		if err != nil {
			return nil, fmt.Errorf("the header %s is not hexadecimal", FileKeyHeader)
		}
		keys.fileKeys = append(keys.fileKeys, fileKey)
	}
	if r.URL.Query().Has("scheduled") {
		return s.openScheduledBackups(r, keys, say)
	}
	spool, err := s.spoolUpload(r.Body)
	if err != nil {
		return nil, err
	}
	return []*restoreSource{{name: "the backup", Closer: spool, open: func() (io.Reader, error) {
		upload, err := spool.NewReader()
		if err != nil {
			return nil, err
		}
		return keys.decrypt(upload)
	}}}, nil
}

// spoolUpload encrypts what it stores, since a backup of an earlier release is plaintext.
func (s *server) spoolUpload(body io.Reader) (*archive.EncryptedSpool, error) {
	if err := s.data.Usage().Full(); err != nil {
		return nil, err
	}
	spool, err := archive.NewEncryptedSpool(s.scratch)
	if err != nil {
		return nil, err
	}
	// It must leave the store its room.
	room := min(archive.MaxSize, s.data.Usage().Free/2)
	size, err := io.Copy(spool, io.LimitReader(body, room))
	if size == room {
		err = fmt.Errorf("the backup is larger than the %d MiB that the server has room for", room>>20)
	}
	if err != nil {
		return nil, errors.Join(err, spool.Close())
	}
	return spool, nil
}

// openScheduledBackups opens the backup that is selected for each tenant, newest first.
func (s *server) openScheduledBackups(r *http.Request, keys keyring, say func(string)) (sources []*restoreSource, _ error) {
	query, live := r.URL.Query(), &v1alpha1.TenantList{}
	if err := s.live.List(r.Context(), live); err != nil {
		return nil, fmt.Errorf("the Tenants cannot be listed: %w", err)
	}
	backups, unreadable := s.Backups.listBackups(keys)
	preferLostSince := s.Clock.Now().Add(-lostWritesPreference)
	if query.Has("before") {
		before, err := time.Parse(time.RFC3339, query.Get("before"))
		if err != nil {
			return nil, fmt.Errorf("the parameter before is not a time: %w", err)
		}
		backups = slices.DeleteFunc(backups, func(backup scheduledBackup) bool { return !backup.taken.Before(before) })
		preferLostSince = s.Clock.Now()
	}
	selected := selectBackupsToRestore(backups, live.Items, query["tenant"], preferLostSince)
	if len(selected) == 0 && len(unreadable) > 0 {
		return nil, fmt.Errorf("a scheduled backup cannot be read: %w", unreadable[0])
	}
	if len(backups) == 0 {
		return nil, errors.New("the server has no scheduled backup to choose from")
	}
	for _, err := range unreadable {
		say("Ignoring " + oneLine(err))
	}
	times := slices.Collect(maps.Values(selected))
	if len(times) == 0 {
		times = append(times, backups[0].taken) // It still has the endpoint's authority.
	}
	for _, backup := range backups {
		if !slices.ContainsFunc(times, backup.taken.Equal) {
			continue
		}
		file, err := os.Open(s.Backups.path(backup.taken))
		if err != nil {
			return sources, err
		}
		sources = append(sources, &restoreSource{
			name: "the scheduled backup " + file.Name(), Closer: file,
			open: func() (io.Reader, error) { return keys.decrypt(io.NewSectionReader(file, 0, archive.MaxSize)) },
			skip: func(saved *v1alpha1.Tenant) bool { return !selected[saved.Name].Equal(backup.taken) },
		})
	}
	for _, each := range live.Items {
		if _, found := selected[each.Name]; !found && !query.Has("tenant") {
			say(each.Name + ": left as it is: no scheduled backup has it")
		}
	}
	return sources, nil
}

// serveLockedHeaders lists the age headers of the scheduled backups that the host's keys do not decrypt.
func (s *server) serveLockedHeaders(w http.ResponseWriter, r *http.Request) error {
	keys, _, err := s.loadBackupKeys(r.Context())
	if err != nil {
		return err
	}
	var locked [][]byte
	for _, taken := range s.Backups.listTimes() {
		file, err := os.Open(s.Backups.path(taken))
		if err != nil {
			continue // Retention has removed it, or the restore will report it.
		}
		ageHeader, _ := archive.PeekAgeHeader(file)
		_ = file.Close()
		if ageHeader != nil && (keyring{keys: keys}).findIdentity(ageHeader) == nil {
			locked = append(locked, ageHeader)
		}
	}
	return json.NewEncoder(w).Encode(locked)
}
