package controlplane

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/controlplane/caches"
	"github.com/sublet-dev/sublet/internal/store"
)

// Export passes on a tenant's keys as of one moment, but for Events. The seeds that it has
// never written come first, then the record of seeding, and then the rest.
func Export(ctx context.Context, space *store.Space, emit func(store.Entry) error) error {
	mark, err := space.Get(ctx, seededKey)
	if err != nil {
		return err
	}
	var record seeded
	if mark.Revision != 0 {
		if err := json.Unmarshal(mark.Value, &record); err != nil {
			return fmt.Errorf("reading %s: %w", seededKey, err)
		}
	}
	events := string(builtinKind(corev1.Resource("events"))) + "/"
	pass := func(at int64, seeds bool) (int64, error) {
		return space.Each(ctx, "", at, func(entry store.Entry) error {
			if entry.Key == seededKey || isDeletionRecord(entry.Key) || strings.HasPrefix(entry.Key, events) || entry.Revision <= record.Revision != seeds {
				return nil
			}
			entry, err := space.Unseal(entry)
			if err != nil {
				return err
			}
			return emit(entry)
		})
	}
	at, err := pass(0, true)
	if err == nil && mark.Revision != 0 {
		err = emit(mark)
	}
	if err == nil {
		_, err = pass(at, false)
	}
	return err
}

// Importer writes what Export has passed on into an empty space.
type Importer struct {
	space  *store.Space
	writes errgroup.Group
}

// NewImporter returns one that must be waited for.
func NewImporter(space *store.Space) *Importer {
	i := &Importer{space: space}
	i.writes.SetLimit(store.Parallelism)
	return i
}

// Add may return before the key is written.
func (i *Importer) Add(ctx context.Context, key string, value []byte) (err error) {
	if key == seededKey {
		// The seeds have new revisions here.
		var record seeded
		if err := errors.Join(i.Wait(), json.Unmarshal(value, &record)); err != nil {
			return err
		}
		if _, record.Revision, err = i.space.Keys(ctx, seededKey); err != nil {
			return err
		}
		if value, err = json.Marshal(record); err != nil {
			return err
		}
	}
	i.writes.Go(func() error {
		_, written, err := i.space.Put(ctx, store.Entry{Key: key, Value: value})
		if err == nil && !written {
			return fmt.Errorf("importing %s: the key already exists in the store", key)
		}
		return err
	})
	return nil
}

// Wait returns once all is written.
func (i *Importer) Wait() error { return i.writes.Wait() }

// IsSeedMark reports whether an entry is a sound record of seeding.
func IsSeedMark(key string, value []byte) bool {
	return key == seededKey && json.Unmarshal(value, &seeded{}) == nil
}

// IsCRDKey reports whether a key is a CustomResourceDefinition's.
func IsCRDKey(key string) bool { return strings.HasPrefix(key, string(crdKind)+"/") }

// Verdict is what an edit has done to an object.
type Verdict int

// The verdicts.
const (
	Unchanged Verdict = iota
	Changed
	Dropped
)

// Edit shows edit the object in an exported entry, if client-go knows its kind, and returns the
// value to store, or nil for none. It fails on a value that is not what its key says.
func (s *Shared) Edit(key string, value []byte, edit func(client.Object) Verdict) ([]byte, error) {
	if strings.HasPrefix(key, "meta/") {
		return value, nil
	}
	object, kind, err := s.decodeEntry(key, value)
	if err != nil {
		return nil, fmt.Errorf("reading %q: %w", key, err)
	}
	if _, opaque := object.(*metav1.PartialObjectMetadata); opaque || object == nil {
		return value, nil
	}
	switch edit(object) {
	case Changed:
		return runtime.Encode(s.storage.codec(kind), object)
	case Dropped:
		return nil, nil
	default:
		return value, nil
	}
}

func (s *Shared) decodeEntry(key string, value []byte) (object client.Object, kind caches.Kind, _ error) {
	parts := strings.SplitN(key, "/", 3)
	if len(parts) < 3 || parts[0] != "builtin" && parts[0] != "custom" {
		return nil, "", errors.New("no object has such a key")
	}
	if kind = caches.Kind(parts[0] + "/" + parts[1]); parts[0] == "custom" || kind == crdKind || kind == apiServiceKind {
		object = &metav1.PartialObjectMetadata{}
		if err := json.Unmarshal(value, object); err != nil {
			return nil, "", err
		}
	} else if !s.storage.has(kind) {
		return nil, kind, nil // Another release's, which nothing reads.
	} else {
		decoded, stored, err := legacyscheme.Codecs.UniversalDeserializer().Decode(value, nil, nil)
		if err != nil {
			return nil, "", errors.New("it is damaged, or of a version that this release does not know") // The error would quote it.
		}
		if object, _ = decoded.(client.Object); object == nil || builtinKind(s.builtins.resources[stored.GroupKind()]) != kind {
			return nil, "", fmt.Errorf("it holds a %s", stored.Kind)
		}
		legacyscheme.Scheme.Default(object)
	}
	if name := cache.MetaObjectToName(object); name.String() != parts[2] || name.Name == "" || strings.Contains(name.Namespace+name.Name, "/") {
		return nil, "", fmt.Errorf("it holds an object named %q", name)
	}
	return object, kind, nil
}

func (b *builtinStorage) has(kind caches.Kind) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.routers[kind] != nil
}
