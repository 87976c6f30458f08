// Package archive is the files that hold a server's backup and a tenant's snapshot. It may import api and pki.
//
// A backup is a stored format: an age file that holds gzip, of one JSON Item a line. A header comes first, then each
// Tenant followed by its entries, and last an end. Earlier releases wrote the gzip stream alone. Write and Read handle that stream.
package archive

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"time"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/pki"
)

// Format is the version that this release writes, and the newest that it reads.
const Format = 1

const (
	// MaxSize holds the biggest store, unpacked.
	MaxSize = 32 << 30
	// maxLine holds the biggest object that a store takes.
	maxLine = 8 << 20
)

// Header is what belongs to the server itself.
type Header struct {
	Format int       `json:"format"`
	Taken  time.Time `json:"taken"`
	// Authority signs what the endpoint shows to clients that name no tenant.
	Authority pki.Pair `json:"authority"`
}

// Entry is one key of the Tenant before it.
type Entry struct {
	Key   string `json:"key"`
	Value []byte `json:"value"`
}

// Item has one of its fields set.
type Item struct {
	Header *Header          `json:"header,omitempty"`
	Tenant *v1alpha1.Tenant `json:"tenant,omitempty"`
	Entry  *Entry           `json:"entry,omitempty"`
	End    bool             `json:"end,omitempty"`
}

// Write ends the file only if fill succeeds, so that a partial one cannot pass for whole.
func Write(w io.Writer, header Header, fill func(add func(Item) error) error) error {
	compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // The level is valid.
	lines := json.NewEncoder(compressed)
	add := func(item Item) error { return lines.Encode(item) }
	header.Format = Format
	if err := add(Item{Header: &header}); err != nil {
		return err
	}
	if err := fill(add); err != nil {
		return err
	}
	return errors.Join(add(Item{End: true}), compressed.Close())
}

// Read passes on each item. Only its result says whether the file is sound, so Check first.
func Read(r io.Reader, visit func(Item) error) error {
	unpacked, err := gzip.NewReader(r)
	if err != nil {
		return fmt.Errorf("it is not a backup of Sublet's: %w", err)
	}
	limited := &io.LimitedReader{R: unpacked, N: MaxSize}
	lines := bufio.NewScanner(limited)
	lines.Buffer(nil, maxLine)
	var last *Item
	for lines.Scan() {
		item := &Item{}
		if err := json.Unmarshal(lines.Bytes(), item); err != nil {
			return damaged(cmp.Or(lines.Err(), err), limited)
		}
		if err := item.follows(last); err != nil {
			return err
		}
		if err := visit(*item); err != nil {
			return err
		}
		last = item
	}
	if lines.Err() != nil || last == nil || !last.End {
		return damaged(cmp.Or(lines.Err(), io.ErrUnexpectedEOF), limited)
	}
	return nil
}

// ReadTenants is Read, a Tenant at a time. visit need not read its data.
func ReadTenants(r io.Reader, visit func(tenant *v1alpha1.Tenant, data func(add func(key string, value []byte) error) error) error) error {
	var readErr error
	next, stop := iter.Pull(func(yield func(Item) bool) {
		readErr = Read(r, func(item Item) error {
			if !yield(item) {
				return io.ErrClosedPipe
			}
			return nil
		})
	})
	defer stop()
	item, more := next()
	data := func(add func(key string, value []byte) error) error {
		for ; item.Entry != nil; item, more = next() {
			if err := add(item.Entry.Key, item.Entry.Value); err != nil {
				return err
			}
		}
		return readErr
	}
	for more {
		tenant := item.Tenant
		if item, more = next(); tenant != nil {
			if err := visit(tenant, data); err != nil {
				return err
			}
		}
	}
	return readErr
}

func damaged(cause error, from *io.LimitedReader) error {
	if from.N == 0 {
		return fmt.Errorf("it unpacks to more than %d GiB", MaxSize>>30)
	}
	return fmt.Errorf("it is damaged or cut short: %w", cause)
}

func (i *Item) follows(last *Item) error {
	switch {
	case last == nil && i.Header != nil && i.Header.Format > Format:
		return fmt.Errorf("it has format %d, and this release reads up to %d; run a newer Sublet", i.Header.Format, Format)
	case last == nil && i.Header == nil:
		return errors.New("it is not a backup of Sublet's: it has no header")
	case last != nil && (last.End || i.Header != nil || i.Entry != nil && last.Header != nil):
		return errors.New("it is damaged: its parts are out of order")
	}
	return nil
}

// Check reads a whole file, and returns the names of its Tenants.
func Check(r io.Reader) (header Header, tenants []string, _ error) {
	err := Read(r, func(item Item) error {
		if item.Header != nil {
			header = *item.Header
		} else if item.Tenant != nil {
			tenants = append(tenants, item.Tenant.Name)
		}
		return nil
	})
	return header, tenants, err
}

// Save has write fill a private file, which gets its name only once it is whole and on the disk. A pipe or a device is written to as it is.
func Save(path string, write func(io.Writer) error) error {
	return SaveAs(path, write, func() string { return path })
}

// SaveAs is Save for a file whose name, in the directory of path, getFinalPath chooses after write has succeeded.
func SaveAs(path string, write func(io.Writer) error, getFinalPath func() string) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return cmp.Or(write(file), file.Close())
	}
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err := cmp.Or(write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), getFinalPath())
}

// Spool returns a private file in dir that has no name, and so goes when it is closed.
func Spool(dir string) (*os.File, error) {
	file, err := os.CreateTemp(dir, "sublet-spool")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
