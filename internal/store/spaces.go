package store

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// ListSpaces returns the ID of each space that has a key.
func (s *Store) ListSpaces(ctx context.Context) (ids []string, _ error) {
	for from := root; ; {
		page, err := s.client.KV.Get(ctx, from, clientv3.WithRange(clientv3.GetPrefixRangeEnd(root)), clientv3.WithKeysOnly(), clientv3.WithLimit(10000))
		if err != nil {
			return nil, fmt.Errorf("listing the spaces in the store: %w", err)
		}
		for _, kv := range page.Kvs {
			if id, _, _ := strings.Cut(string(kv.Key[len(root):]), "/"); len(ids) == 0 || ids[len(ids)-1] != id {
				ids = append(ids, id)
			}
		}
		if !page.More {
			return ids, nil
		}
		from = clientv3.GetPrefixRangeEnd(root + ids[len(ids)-1] + "/")
	}
}

// GetRevision returns the revision of the last change that the store has announced.
func (s *Store) GetRevision() int64 { return s.feed.revision.Load() }
