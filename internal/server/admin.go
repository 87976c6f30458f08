package server

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"unicode"

	"k8s.io/klog/v2"
)

// The server's own API lies below this path, for the bearer of the token in its Secret.
const (
	AdminPath  = "/admin"
	BackupPath = AdminPath + "/backup"
	// RestorePath takes a backup, with the parameters tenant, overwrite, scheduled and before.
	RestorePath   = AdminPath + "/restore"
	RotateKeyPath = AdminPath + "/rotate-key"
	// RotateTokenPath replaces the bearer token.
	RotateTokenPath = AdminPath + "/rotate-token"
	// LockedHeadersPath gives, in JSON, the age headers of the scheduled backups that the server has no key for.
	LockedHeadersPath = AdminPath + "/locked-backup-headers"
	// FileKeyHeader has the age file key of one backup, in hexadecimal. A restore takes any number.
	FileKeyHeader = "Sublet-File-Key"
	// SnapshotPath gives a snapshot, with the parameters tenant and volumes.
	SnapshotPath = AdminPath + "/snapshot"
	// UnpackPath takes a snapshot, or those parameters for a clone. The parameter options has tenant.UnpackOptions in JSON.
	UnpackPath = AdminPath + "/unpack"
	// HealthPath gives a Health.
	HealthPath = AdminPath + "/health"
	// ErrorTrailer has the error of a call that fails after its answer has begun.
	ErrorTrailer = "Sublet-Error"
	// WarningTrailer has what a call that succeeds has left out.
	WarningTrailer = "Sublet-Warning"
)

func oneLine(err error) string {
	return strings.Join(strings.FieldsFunc(fmt.Sprintf("%.2000s", err), func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

func (s *server) adminAPI() http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, serve func(w http.ResponseWriter, r *http.Request) error) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			authorized, err := s.entrance.hasAdminToken(r)
			if err != nil {
				klog.FromContext(r.Context()).Error(err, "Cannot authenticate a request to the admin API")
				http.Error(w, "the admin token cannot be read from the host", http.StatusServiceUnavailable)
				return
			}
			if !authorized {
				http.Error(w, "invalid bearer token for the admin API", http.StatusUnauthorized)
				return
			}
			w.Header().Set("Trailer", ErrorTrailer+", "+WarningTrailer)
			w.Header().Set("Content-Type", "application/octet-stream")
			if err := serve(w, r); err != nil {
				// A trailer with a control character would be dropped, and the call taken for a success.
				w.Header().Set(ErrorTrailer, oneLine(err))
			}
		})
	}
	handle("GET "+BackupPath, s.serveBackup)
	handle("GET "+LockedHeadersPath, s.serveLockedHeaders)
	handle("POST "+RotateTokenPath, func(_ http.ResponseWriter, r *http.Request) error { return s.entrance.rotateToken(r.Context()) })
	handle("POST "+RestorePath, s.restore)
	handle("GET "+SnapshotPath, s.takeSnapshot)
	handle("POST "+UnpackPath, (&unpacker{server: s}).unpack)
	handle("POST "+RotateKeyPath, func(_ http.ResponseWriter, r *http.Request) error {
		s.changing.Lock()
		defer s.changing.Unlock()
		return rotateKey(r.Context(), s.live, s.data)
	})
	handle("GET "+HealthPath, func(w http.ResponseWriter, r *http.Request) error {
		return json.NewEncoder(w).Encode(s.health(r.Context()))
	})
	return mux
}
