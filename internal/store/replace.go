package store

import (
	"context"
	"os"
	"time"

	"go.etcd.io/etcd/server/v3/storage/mvcc"
)

// revisionsPerMillisecond is more than a store can write.
const revisionsPerMillisecond = 10

// Replace makes an empty store in dir, in place of one that is lost. Its revisions start
// beyond the lost one's. Clients that remember those are then told to list anew, where they would wait for ever.
func Replace(ctx context.Context, dir string, now time.Time) error {
	draft := dir + ".new"
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	etcd, err := StartEtcd(ctx, EtcdConfig(draft))
	if err != nil {
		return err
	}
	// A store goes on from its last compaction, if that is later than its last write.
	mvcc.SetFinishedCompact(etcd.Server.Backend().BatchTx(), now.UnixMilli()*revisionsPerMillisecond)
	etcd.Server.Backend().ForceCommit()
	etcd.Close()
	return os.Rename(draft, dir)
}
