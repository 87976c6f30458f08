package tenant

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/archive"
	"github.com/sublet-dev/sublet/internal/controlplane"
)

// entrySpool holds a tenant's entries in an encrypted temporary file, so that they can be checked before any is stored.
type entrySpool struct{ *archive.EncryptedSpool }

// spoolEntries reads all of data. It stops before the spool would take the disk space that the store needs.
func (r *Reconciler) spoolEntries(data entries) (*entrySpool, error) {
	file, err := archive.NewEncryptedSpool(r.ScratchDir)
	if err != nil {
		return nil, err
	}
	encoder := gob.NewEncoder(file)
	err = data(func(key string, value []byte) error {
		if err := r.Store.Usage().Full(); err != nil {
			return err
		}
		return encoder.Encode(archive.Entry{Key: key, Value: value})
	})
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &entrySpool{file}, nil
}

func (s *entrySpool) read(add func(key string, value []byte) error) error {
	reader, err := s.NewReader()
	if err != nil {
		return err
	}
	for decoder := gob.NewDecoder(reader); ; {
		var entry archive.Entry
		if err := decoder.Decode(&entry); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := add(entry.Key, entry.Value); err != nil {
			return err
		}
	}
}

func discardEntry(string, []byte) error { return nil }

// edited shows edit the objects of built-in kinds on their way.
func (r *Reconciler) edited(data entries, edit func(client.Object) controlplane.Verdict) entries {
	return func(add func(key string, value []byte) error) error {
		return data(func(key string, value []byte) error {
			value, err := r.Shared.Edit(key, value, edit)
			if err != nil || value == nil {
				return err
			}
			return add(key, value)
		})
	}
}

// validateEntries fails on a duplicate key or an invalid object, and passes each other object of a built-in kind to check.
func (r *Reconciler) validateEntries(ctx context.Context, data entries, check func(client.Object) error) entries {
	return func(add func(key string, value []byte) error) error {
		var invalid error
		keys := sets.New[string]()
		return r.edited(data, func(object client.Object) controlplane.Verdict {
			if invalid = controlplane.Validate(ctx, object); invalid == nil {
				invalid = check(object)
			}
			return controlplane.Unchanged
		})(func(key string, value []byte) error {
			if invalid != nil {
				return fmt.Errorf("its object %q is invalid: %.500s", key, invalid.Error())
			}
			if keys.Has(key) {
				return fmt.Errorf("it has the key %q twice", key)
			}
			keys.Insert(key)
			return add(key, value)
		})
	}
}
