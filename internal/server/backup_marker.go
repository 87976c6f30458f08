package server

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sublet-dev/sublet/internal/store"
)

const markerKey = "meta/backups"

// storeMarker is kept in the store and in each backup's index. A store whose marker is behind an index has gone back in time.
// Its JSON is a stored format.
type storeMarker struct {
	// Epoch is when the store was last found to have gone back, or zero.
	Epoch time.Time `json:"epoch,omitzero"`
	// Sequence counts the scheduled backups that have been started.
	Sequence int64 `json:"sequence"`
}

func (m storeMarker) isAheadOf(other storeMarker) bool {
	return m.Epoch.After(other.Epoch) || m.Epoch.Equal(other.Epoch) && m.Sequence > other.Sequence
}

// advanceMarker returns the marker for the next backup.
func (s *server) advanceMarker(ctx context.Context, backups []scheduledBackup) (storeMarker, error) {
	space := s.data.Space(serverSpace)
	for {
		entry, err := space.Get(ctx, markerKey)
		if err != nil {
			return storeMarker{}, err
		}
		var stored storeMarker
		if entry.Revision != 0 {
			if err := json.Unmarshal(entry.Value, &stored); err != nil {
				return stored, fmt.Errorf("reading %s in the store: %w", markerKey, err)
			}
		}
		next := storeMarker{Epoch: stored.Epoch, Sequence: stored.Sequence + 1}
		wentBack := false
		for _, backup := range backups {
			if backup.Store.isAheadOf(stored) {
				// The new epoch is the latest even if the clock has gone back too.
				wentBack, next.Epoch = true, slices.MaxFunc([]time.Time{next.Epoch, s.Clock.Now().UTC(), backup.Store.Epoch.Add(time.Second)}, time.Time.Compare)
			}
		}
		if entry.Value, err = json.Marshal(next); err != nil {
			return next, err
		}
		_, written, err := space.Put(ctx, entry)
		if store.IsFull(err) && !wentBack { // A full store still needs backups.
			return stored, nil
		}
		if err != nil || written {
			return next, err
		}
	}
}
