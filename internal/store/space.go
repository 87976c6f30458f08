package store

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
)

// root starts every tenant's keys. It is part of the stored format.
const root = "/sublet/tenants/"

// Parallelism is how many writes a bulk job keeps in flight, so that they share fsyncs.
const Parallelism = 64

const pageBytes = 8 << 20

// Space is one tenant's keys. Keys in its methods are relative to it.
type Space struct {
	store  *Store
	id     string
	prefix string
}

// Entry is a key as of a revision.
type Entry struct {
	Key      string
	Value    []byte
	Revision int64
	Deleted  bool
	// Size is the stored value's, and for a change Replaced is that of the one before it.
	Size, Replaced int
}

// Space returns the keys of the Tenant with this UID.
func (s *Store) Space(uid types.UID) *Space {
	return &Space{store: s, id: string(uid), prefix: root + string(uid) + "/"}
}

// Subscribe passes each later change to receive, in order. receive must not
// block. A space has one subscriber; a new one replaces the old.
func (s *Space) Subscribe(receive func(Entry)) (cancel func()) {
	return s.store.feed.subscribe(s.id, receive)
}

// Get returns an entry with revision 0 if the key does not exist.
func (s *Space) Get(ctx context.Context, key string) (Entry, error) {
	response, err := s.store.client.Kubernetes.Get(ctx, s.prefix+key, kubernetes.GetOptions{})
	if err != nil {
		return Entry{}, fmt.Errorf("reading %s from the store: %w", key, err)
	}
	return s.Unseal(Entry{Key: key, Value: response.KV.GetValue(), Revision: response.KV.GetModRevision(), Size: len(response.KV.GetValue())})
}

// Put writes a key if it is still at entry.Revision, and reports whether it was.
func (s *Space) Put(ctx context.Context, entry Entry) (revision int64, written bool, err error) {
	if isSecret(entry.Key) {
		entry.Value = s.store.sealer.seal(s.prefix+entry.Key, entry.Value)
	}
	// kine knows a create, an update and a delete only in the shapes that upstream gives them.
	response, err := s.store.client.Kubernetes.OptimisticPut(ctx, s.prefix+entry.Key, entry.Value, entry.Revision, kubernetes.PutOptions{GetOnFailure: entry.Revision != 0})
	if err != nil {
		return 0, false, fmt.Errorf("writing %s to the store: %w", entry.Key, err)
	}
	return response.Revision, response.Succeeded, nil
}

// PutMarker creates a small key that a delete depends on, even if the store is full. It keeps a key that exists.
func (s *Space) PutMarker(ctx context.Context, key string, value []byte) error {
	_, _, err := s.Put(context.WithValue(ctx, markerKey{}, true), Entry{Key: key, Value: value})
	return err
}

// markerKey is in the context of a PutMarker.
type markerKey struct{}

// Delete removes a key if it is still at entry.Revision.
func (s *Space) Delete(ctx context.Context, entry Entry) error {
	if _, err := s.store.client.OptimisticDelete(ctx, s.prefix+entry.Key, entry.Revision, kubernetes.DeleteOptions{GetOnFailure: true}); err != nil {
		return fmt.Errorf("deleting %s from the store: %w", entry.Key, err)
	}
	return nil
}

// Unseal returns the value of an entry that a subscriber got. Other entries need no unsealing.
func (s *Space) Unseal(entry Entry) (_ Entry, err error) {
	if isSecret(entry.Key) && entry.Size > 0 {
		if entry.Value, _, err = s.store.sealer.open(s.prefix+entry.Key, entry.Value); err != nil {
			return entry, fmt.Errorf("reading %s from the store: %w", entry.Key, err)
		}
	}
	return entry, nil
}

// List returns the entries below prefix, and the revision that they were read at.
func (s *Space) List(ctx context.Context, prefix string) ([]Entry, int64, error) {
	return s.scan(ctx, prefix, s.Unseal)
}

// Keys is List without values.
func (s *Space) Keys(ctx context.Context, prefix string) ([]Entry, int64, error) {
	return s.scan(ctx, prefix, func(entry Entry) (Entry, error) {
		entry.Value = nil
		return entry, nil
	})
}

func (s *Space) scan(ctx context.Context, prefix string, keep func(Entry) (Entry, error)) (entries []Entry, revision int64, err error) {
	revision, err = s.Each(ctx, prefix, 0, func(entry Entry) error {
		entry, err := keep(entry)
		entries = append(entries, entry)
		return err
	})
	if err != nil {
		return nil, 0, err
	}
	return entries, revision, nil
}

// Each visits the entries below prefix, still sealed, as of a revision or with 0 the newest, and returns that.
// It reads in pages, which grow, since etcd counts all the keys that are left for each, until they are about pageBytes.
func (s *Space) Each(ctx context.Context, prefix string, revision int64, visit func(Entry) error) (int64, error) {
	from, end := s.prefix+prefix, clientv3.GetPrefixRangeEnd(s.prefix+prefix)
	for seen, limit := 0, 500; ; {
		page, err := s.store.client.KV.Get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(int64(limit)))
		if err != nil {
			return 0, fmt.Errorf("listing %q in the store: %w", prefix, err)
		}
		revision, seen = cmp.Or(revision, page.Header.Revision), seen+len(page.Kvs)
		size := 1
		for _, kv := range page.Kvs {
			size += len(kv.Value)
			if err := visit(Entry{Key: string(kv.Key[len(s.prefix):]), Value: kv.Value, Revision: kv.ModRevision, Size: len(kv.Value)}); err != nil {
				return 0, err
			}
		}
		if !page.More {
			return revision, nil
		}
		from, limit = string(page.Kvs[len(page.Kvs)-1].Key)+"\x00", min(500+seen/4, 1+pageBytes*len(page.Kvs)/size)
	}
}

// Purge deletes every key below prefix. It goes key by key, as stores behind kine require,
// and can be run again after an interruption.
func (s *Space) Purge(ctx context.Context, prefix string) error {
	for {
		entries, _, err := s.Keys(ctx, prefix)
		if err != nil || len(entries) == 0 {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(Parallelism)
		for _, entry := range entries {
			group.Go(func() error { return s.Delete(ctx, entry) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
}

// Storage returns upstream's storage for one resource, kept below resourcePrefix.
func (s *Space) Storage(config *storagebackend.ConfigForResource, resourcePrefix string, newObject, newList func() runtime.Object) (storage.Interface, error) {
	versioner, transformer := storage.APIObjectVersioner{}, identity.NewEncryptCheckTransformer()
	if isSecret(strings.TrimPrefix(resourcePrefix, "/") + "/") {
		transformer = s.store.sealer
	}
	return etcd3.New(s.store.client, s.store.compactor, config.Codec, newObject, newList, s.prefix, resourcePrefix,
		config.GroupResource, transformer, etcd3.NewDefaultLeaseManagerConfig(),
		etcd3.NewDefaultDecoder(config.Codec, versioner), versioner)
}
