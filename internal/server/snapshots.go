package server

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"sync"

	"github.com/sublet-dev/sublet/internal/tenant"
)

func (s *server) snapshots() tenant.Snapshots {
	return tenant.Snapshots{Reconciler: s.tenants, Host: s.Host}
}

func (s *server) takeSnapshot(w http.ResponseWriter, r *http.Request) error {
	return s.snapshots().Take(r.Context(), r.FormValue("tenant"), parseTakeOptions(r.URL.Query()), w)
}

func parseTakeOptions(query url.Values) tenant.TakeOptions {
	return tenant.TakeOptions{Volumes: query.Has("volumes"), Pause: query.Has("pause")}
}

// unpacker lets one restore of a name run at a time. One that has been interrupted may still be tidying up.
type unpacker struct {
	*server
	// busy has a channel for each name, which is closed when its restore ends.
	busy sync.Map
}

// unpack restores the snapshot in the body, or with the parameter tenant clones one. With the parameter
// undo it restores the checkpoint of that ID, and with checkpoints it lists them.
func (u *unpacker) unpack(w http.ResponseWriter, r *http.Request) error {
	query, options := r.URL.Query(), tenant.UnpackOptions{}
	if err := json.Unmarshal([]byte(query.Get("options")), &options); err != nil {
		return fmt.Errorf("reading the options: %w", err)
	}
	if query.Has("checkpoints") {
		return u.tenants.ListCheckpoints(r.Context(), options.Name, teller(w))
	}
	release, err := u.acquire(r.Context(), options.Name)
	if err != nil {
		return err
	}
	defer release()
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is.
	if query.Has("undo") {
		u.changing.Lock() // It may take over from the restore of a backup, which must have ended.
		defer u.changing.Unlock()
		return u.tenants.UndoRestore(r.Context(), options.Name, query.Get("undo"), teller(w))
	}
	if query.Has("tenant") {
		return u.snapshots().Clone(r.Context(), query.Get("tenant"), parseTakeOptions(query), options, teller(w))
	}
	return u.snapshots().Unpack(r.Context(), r.Body, options, teller(w))
}

func (u *unpacker) acquire(ctx context.Context, name string) (release func(), _ error) {
	for ended := make(chan struct{}); ; {
		other, taken := u.busy.LoadOrStore(name, ended)
		if !taken {
			return func() {
				u.busy.Delete(name)
				close(ended)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// teller sends each line at once.
func teller(w http.ResponseWriter) func(line string) {
	return func(line string) {
		_, _ = fmt.Fprintln(w, line)
		_ = http.NewResponseController(w).Flush()
	}
}
