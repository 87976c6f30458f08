package store

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"syscall"

	"go.etcd.io/etcd/client/v3/kubernetes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// logReserve is kept free for etcd's log, since etcd ends the process when it cannot write that.
	// dataReserve, beside it, may also be room inside the database.
	logReserve, dataReserve = 192 << 20, 64 << 20
)

// capacityOf stays short of etcd's quota, past which it would refuse deletes too.
func capacityOf(quota int64) int64 { return quota / 10 * 9 }

// Usage is in bytes.
type Usage struct {
	// Size is the database's, InUse the part that has data or history, and Free what the disk has left.
	Size  int64 `json:"Size"`
	InUse int64 `json:"InUse"`
	Free  int64 `json:"Free"`
	// Capacity is the most that can be in use, or 0 if that is not known.
	Capacity int64 `json:"Capacity"`
}

// FullError is why the store takes no write. Tenants' requests fail with it.
type FullError struct{ cause string }

func (f FullError) Error() string {
	return "the server " + f.cause + ", so nothing can be written until the host's admin makes room; what is stored is safe"
}

// Status makes it an error of the API.
func (f FullError) Status() metav1.Status {
	return metav1.Status{Status: metav1.StatusFailure, Code: http.StatusInsufficientStorage, Reason: "InsufficientStorage", Message: f.Error()}
}

// IsFull reports whether err is a FullError.
func IsFull(err error) bool {
	_, is := errors.AsType[FullError](err)
	return is
}

// Full returns a FullError, or nil.
func (u Usage) Full() error {
	switch {
	case u.Free < logReserve || u.Free+u.Size-u.InUse < logReserve+dataReserve:
		return FullError{fmt.Sprintf("has only %d MiB of disk left", u.Free>>20)}
	case u.Capacity > 0 && u.InUse >= u.Capacity:
		return FullError{fmt.Sprintf("has filled its store of %d MiB", u.Capacity>>20)}
	}
	return nil
}

// Usage is cheap enough to ask for each write.
func (s *Store) Usage() Usage { return s.database.usage() }

// freeIn takes a disk that cannot be measured to have room.
func freeIn(dir string) int64 {
	var disk syscall.Statfs_t
	if syscall.Statfs(dir, &disk) != nil {
		return math.MaxInt64 / 2
	}
	return int64(disk.Bavail) * int64(disk.Bsize) //nolint:gosec,unconvert // The types differ by system.
}

// guardedPuts leave deletes alone, which make room once they are compacted.
type guardedPuts struct {
	kubernetes.Interface
	store *Store
}

func (g guardedPuts) OptimisticPut(ctx context.Context, key string, value []byte, revision int64, options kubernetes.PutOptions) (kubernetes.PutResponse, error) {
	if err := g.store.Usage().Full(); err != nil && ctx.Value(markerKey{}) == nil {
		return kubernetes.PutResponse{}, err
	}
	return g.Interface.OptimisticPut(ctx, key, value, revision, options)
}
