package tenant

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/sublet-dev/sublet/internal/store"
)

// A checkpoint is the data that a restore has replaced. It is a stored format: a gzip stream of sendEntries, split
// into chunks, and an index entry that is written last. The store encrypts every key below meta/.
// Checkpoints have their own keyspace, so that they count toward no limit of the tenant and are in no backup.
const (
	checkpointSpaceSuffix = ".replaced"
	checkpointIndexPrefix = "meta/index/"
	checkpointChunkPrefix = "meta/chunks/"
	checkpointChunkSize   = 64 << 10
	// maxCheckpoints is how many are kept for each tenant.
	maxCheckpoints = 5
)

// checkpoint is an index entry.
type checkpoint struct {
	Saved time.Time `json:"saved"`
	// EntryCount is 0 if the tenant had no data.
	EntryCount int `json:"entryCount"`
	ChunkCount int `json:"chunkCount"`

	id string
}

// checkpointStore holds the checkpoints of one tenant.
type checkpointStore struct{ space *store.Space }

func (r *Reconciler) openCheckpoints(uid types.UID) checkpointStore {
	return checkpointStore{r.Store.Space(uid + checkpointSpaceSuffix)}
}

// purgeCheckpoints deletes the checkpoints of a tenant that is being deleted.
func (s *scope) purgeCheckpoints(ctx context.Context) error {
	return s.openCheckpoints(s.tenant.UID).space.Purge(ctx, "")
}

// saveCheckpoint saves the stopped tenant's data, unless an earlier attempt of this restore has. Nothing is deleted before it succeeds.
func (j *restoreJob) saveCheckpoint(ctx context.Context) error {
	if isCreatedByRestore(j.tenant) {
		return nil
	}
	checkpoints, id := j.openCheckpoints(j.tenant.UID), j.tenant.Annotations[checkpointAnnotation]
	saved, err := checkpoints.get(ctx, id)
	if err == nil && saved == nil {
		saved, err = checkpoints.save(ctx, id, j.Clock.Now(), j.exportReplacedData(ctx))
	}
	if err != nil {
		return fmt.Errorf("the tenant's present data cannot be saved: %w", err)
	}
	if saved.EntryCount > 0 {
		j.savedCheckpoint = id
	}
	return checkpoints.prune(ctx, id, j.sourceCheckpoint)
}

// exportReplacedData yields nothing for a tenant whose store has been lost.
func (j *restoreJob) exportReplacedData(ctx context.Context) entries {
	return func(add func(key string, value []byte) error) error {
		err := j.exportData(ctx, j.tenant)(add)
		if err != nil && j.delegates(j.tenant) && err.Error() == podStoreEmptyMessage {
			return nil
		}
		return err
	}
}

// list returns the index, newest first.
func (c checkpointStore) list(ctx context.Context) ([]checkpoint, error) {
	index, _, err := c.space.List(ctx, checkpointIndexPrefix)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(index, func(a, b store.Entry) int { return cmp.Compare(b.Revision, a.Revision) })
	checkpoints := make([]checkpoint, len(index))
	for i, entry := range index {
		checkpoints[i].id = strings.TrimPrefix(entry.Key, checkpointIndexPrefix)
		if err := json.Unmarshal(entry.Value, &checkpoints[i]); err != nil {
			return nil, fmt.Errorf("reading checkpoint %q: %w", checkpoints[i].id, err)
		}
	}
	// Rotating the store's key changes revisions, so they only break ties.
	slices.SortStableFunc(checkpoints, func(a, b checkpoint) int { return b.Saved.Compare(a.Saved) })
	return checkpoints, nil
}

// get returns nil if no complete checkpoint has that ID.
func (c checkpointStore) get(ctx context.Context, id string) (*checkpoint, error) {
	checkpoints, err := c.list(ctx)
	if i := slices.IndexFunc(checkpoints, func(saved checkpoint) bool { return saved.id == id }); i >= 0 {
		return &checkpoints[i], nil
	}
	return nil, err
}

// save deletes its chunks if it fails, since they may be what has filled the store.
func (c checkpointStore) save(ctx context.Context, id string, now time.Time, data entries) (*checkpoint, error) {
	saved, err := c.write(ctx, id, now, data)
	if err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		return nil, errors.Join(err, c.prune(ctx))
	}
	return saved, nil
}

func (c checkpointStore) write(ctx context.Context, id string, now time.Time, data entries) (*checkpoint, error) {
	if err := c.prune(ctx); err != nil { // An interrupted save leaves chunks.
		return nil, err
	}
	saved := &checkpoint{Saved: now.UTC(), id: id}
	chunks := bufio.NewWriterSize(writerFunc(func(content []byte) (int, error) {
		for chunk := range slices.Chunk(content, checkpointChunkSize) {
			if err := c.create(ctx, formatChunkKey(id, saved.ChunkCount), chunk); err != nil {
				return 0, err
			}
			saved.ChunkCount++
		}
		return len(content), nil
	}), checkpointChunkSize)
	compressed := gzip.NewWriter(chunks)
	var exportErr error
	err := sendEntries(compressed, func(add func(key string, value []byte) error) error {
		exportErr = data(func(key string, value []byte) error {
			saved.EntryCount++
			return add(key, value)
		})
		return exportErr
	})
	if exportErr != nil {
		return nil, exportErr
	}
	if err := errors.Join(err, compressed.Close(), chunks.Flush()); err != nil {
		return nil, err
	}
	index, err := json.Marshal(saved)
	if err != nil {
		return nil, err
	}
	return saved, c.create(ctx, checkpointIndexPrefix+id, index)
}

func (c checkpointStore) create(ctx context.Context, key string, value []byte) error {
	_, written, err := c.space.Put(ctx, store.Entry{Key: key, Value: value})
	if err == nil && !written {
		return fmt.Errorf("the checkpoint key %q already exists in the store", key)
	}
	return err
}

// read returns the entries of a checkpoint.
func (c checkpointStore) read(ctx context.Context, saved *checkpoint) entries {
	return func(add func(key string, value []byte) error) error {
		var unread []byte
		nextChunk := 0
		decompressed, err := gzip.NewReader(readerFunc(func(into []byte) (int, error) {
			if len(unread) == 0 {
				if nextChunk == saved.ChunkCount {
					return 0, io.EOF
				}
				chunk, err := c.space.Get(ctx, formatChunkKey(saved.id, nextChunk))
				if err != nil {
					return 0, err
				}
				if chunk.Revision == 0 {
					return 0, fmt.Errorf("checkpoint %q lacks chunk %d", saved.id, nextChunk)
				}
				unread, nextChunk = chunk.Value, nextChunk+1
			}
			count := copy(into, unread)
			unread = unread[count:]
			return count, nil
		}))
		if err != nil {
			return fmt.Errorf("reading checkpoint %q: %w", saved.id, err)
		}
		return receiveEntries(decompressed)(add)
	}
}

// prune deletes incomplete checkpoints. If inUse has IDs, it also deletes the others that are empty or beyond maxCheckpoints.
func (c checkpointStore) prune(ctx context.Context, inUse ...string) error {
	checkpoints, err := c.list(ctx)
	if err != nil {
		return err
	}
	kept := sets.New[string]()
	for _, saved := range checkpoints {
		if len(inUse) == 0 || slices.Contains(inUse, saved.id) || saved.EntryCount > 0 && kept.Len() < maxCheckpoints {
			kept.Insert(saved.id)
		} else if err := c.space.Purge(ctx, checkpointIndexPrefix+saved.id); err != nil {
			return err
		}
	}
	chunks, _, err := c.space.Keys(ctx, checkpointChunkPrefix)
	if err != nil {
		return err
	}
	for _, chunk := range chunks {
		if id, _, _ := strings.Cut(strings.TrimPrefix(chunk.Key, checkpointChunkPrefix), "/"); !kept.Has(id) {
			if err := c.space.Delete(ctx, chunk); err != nil {
				return err
			}
		}
	}
	return nil
}

func formatChunkKey(id string, index int) string {
	return fmt.Sprintf("%s%s/%08d", checkpointChunkPrefix, id, index)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(content []byte) (int, error) { return f(content) }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(into []byte) (int, error) { return f(into) }
