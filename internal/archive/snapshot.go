package archive

import (
	"archive/tar"
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// SnapshotFormat is the version that this release writes, and the newest that it reads.
const SnapshotFormat = 1

// MaxSnapshotSize bounds a snapshot, unpacked and with its volumes.
const MaxSnapshotSize = 1 << 40

// A snapshot is a stored format: gzip of a tar file, which has the manifest, then a file for each
// key, and then for each volume its description and its tree. The checksum is gzip's.
const (
	manifestName = "snapshot.json"
	objectsDir   = "objects/"
	volumeName   = "volume.json"
	volumesDir   = "volumes/"
	// maxRecord holds the biggest object that a store takes.
	maxRecord = 4 << 20
)

// Manifest says what a snapshot is of.
type Manifest struct {
	Format            int                 `json:"format"`
	Taken             time.Time           `json:"taken"`
	Tenant            string              `json:"tenant"`
	KubernetesVersion string              `json:"kubernetesVersion"`
	Spec              v1alpha1.TenantSpec `json:"spec"`
	// Volumes are those whose data follows, and LeftOut the others.
	Volumes []Claim `json:"volumes,omitempty"`
	LeftOut []Claim `json:"leftOut,omitempty"`
}

// Claim names a volume by the tenant's claim on it.
type Claim struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (c Claim) String() string { return c.Namespace + "/" + c.Name }

// Volume comes before its files.
type Volume struct {
	Claim
	// Owners are those of the files below its root.
	Owners []Owner `json:"owners,omitempty"`
	// InUse says that a pod could write to it while it was read. Only earlier releases write such snapshots.
	InUse bool `json:"inUse,omitempty"`
}

// Owner is a user and a group.
type Owner struct {
	User  int64 `json:"user"`
	Group int64 `json:"group"`
}

// Files passes a volume's tree to add, each directory right before what it holds. The root is named ".".
type Files func(add func(file *tar.Header, content io.Reader) error) error

// Under returns a file as it is written into an archive, below prefix.
func Under(prefix string, file *tar.Header) *tar.Header {
	moved := &tar.Header{
		Typeflag: file.Typeflag, Name: prefix + file.Name, Linkname: file.Linkname, Size: file.Size,
		Mode: file.Mode & 0o7777, Uid: file.Uid, Gid: file.Gid, ModTime: file.ModTime,
		Format: tar.FormatGNU, // It takes any name and any owner, and every tar reads it.
	}
	if file.Typeflag == tar.TypeLink {
		moved.Linkname = prefix + file.Linkname
	}
	return moved
}

// SnapshotWriter takes objects first, and then the manifest's volumes, in their order.
type SnapshotWriter struct {
	packed *gzip.Writer
	files  *tar.Writer
	taken  time.Time
}

// NewSnapshotWriter starts a file, which passes for whole only after Close.
func NewSnapshotWriter(to io.Writer, manifest Manifest) (*SnapshotWriter, error) {
	packed, _ := gzip.NewWriterLevel(to, gzip.BestSpeed) // The level is valid.
	w := &SnapshotWriter{packed: packed, files: tar.NewWriter(packed), taken: manifest.Taken}
	manifest.Format = SnapshotFormat
	described, err := json.Marshal(manifest)
	return w, cmp.Or(err, w.record(manifestName, described))
}

func (w *SnapshotWriter) record(name string, content []byte) error {
	err := w.files.WriteHeader(Under("", &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: int64(len(content)), Mode: 0o600, ModTime: w.taken}))
	if err == nil {
		_, err = w.files.Write(content)
	}
	return err
}

// Object adds one of the tenant's keys.
func (w *SnapshotWriter) Object(key string, value []byte) error {
	return w.record(objectsDir+key, value)
}

// Volume adds a volume's data.
func (w *SnapshotWriter) Volume(volume Volume, files Files) error {
	described, err := json.Marshal(volume)
	if err := cmp.Or(err, w.record(volumeName, described)); err != nil {
		return err
	}
	return files(func(file *tar.Header, content io.Reader) error {
		err := w.files.WriteHeader(Under(volumesDir+volume.String()+"/", file))
		if err == nil {
			_, err = io.Copy(w.files, content)
		}
		return err
	})
}

// Close ends the file.
func (w *SnapshotWriter) Close() error { return cmp.Or(w.files.Close(), w.packed.Close()) }

// SnapshotReader trusts nothing in the file. Call Objects, and then EachVolume.
type SnapshotReader struct {
	Manifest
	source   *source
	unpacked *io.LimitedReader
	files    *tar.Reader
	// next is the file to be read, or nil at the end. declared is the size of all so far.
	next     *tar.Header
	declared int64
}

// source remembers why it could not be read, which is no fault of the snapshot's.
type source struct {
	io.Reader
	failure error
}

func (s *source) Read(into []byte) (int, error) {
	n, err := s.Reader.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		s.failure = err
	}
	return n, err
}

// OpenSnapshot reads as far as the manifest.
func OpenSnapshot(from io.Reader) (*SnapshotReader, error) {
	r := &SnapshotReader{source: &source{Reader: from}}
	unpacked, err := gzip.NewReader(r.source)
	if err != nil {
		return nil, cmp.Or(r.source.failure, fmt.Errorf("it is not a snapshot of Sublet's, or is cut short: %w", err))
	}
	start := bufio.NewReader(unpacked)
	r.unpacked = &io.LimitedReader{R: start, N: MaxSnapshotSize}
	r.files = tar.NewReader(r.unpacked)
	// A tar file starts with its first name.
	if name, err := start.Peek(len(manifestName) + 1); err != nil {
		return nil, r.damaged(err)
	} else if string(name) != manifestName+"\x00" {
		return nil, errors.New("it is not a snapshot of Sublet's, or is damaged; a server's backup is for 'sublet server restore'")
	}
	if err := r.advance(); err != nil || r.next == nil {
		return nil, cmp.Or(err, r.damaged(io.ErrUnexpectedEOF))
	}
	described, err := r.record()
	if err != nil {
		return nil, err
	}
	// A later format may have given a field another type.
	if err := json.Unmarshal(described, &r.Manifest); r.Format > SnapshotFormat {
		return nil, fmt.Errorf("it has format %d, and this release reads up to %d; run a newer Sublet", r.Format, SnapshotFormat)
	} else if err != nil {
		return nil, r.damaged(err)
	}
	return r, r.checkManifest()
}

func (r *SnapshotReader) checkManifest() error {
	if r.Format < 1 || len(validation.IsDNS1123Label(r.Tenant)) > 0 {
		return r.damaged(errors.New("its manifest lacks the format or the tenant"))
	}
	seen := map[Claim]bool{}
	for _, claim := range slices.Concat(r.LeftOut, r.Volumes) {
		if seen[claim] || len(validation.IsDNS1123Label(claim.Namespace)) > 0 || len(validation.IsDNS1123Subdomain(claim.Name)) > 0 {
			return r.damaged(fmt.Errorf("its manifest has the claim %q", claim))
		}
		seen[claim] = true
	}
	return nil
}

func errTooLarge() error { return fmt.Errorf("it unpacks to more than %d TiB", MaxSnapshotSize>>40) }

func (r *SnapshotReader) damaged(cause error) error {
	if r.unpacked.N == 0 {
		return errTooLarge()
	}
	return cmp.Or(r.source.failure, fmt.Errorf("it is damaged or cut short: %w", cause))
}

func (r *SnapshotReader) advance() (err error) {
	if r.next, err = r.files.Next(); errors.Is(err, io.EOF) {
		// Only reading on has the checksum compared.
		if _, err = io.ReadFull(r.unpacked, make([]byte, 1)); errors.Is(err, io.EOF) && r.unpacked.N > 0 {
			return nil
		}
		err = cmp.Or(err, errors.New("something follows its end"))
	}
	if err != nil {
		return r.damaged(err)
	}
	// A sparse file is larger than what holds it.
	if r.declared += min(r.next.Size, MaxSnapshotSize+1); r.declared > MaxSnapshotSize {
		return errTooLarge()
	}
	return nil
}

// record reads a small file, and moves on.
func (r *SnapshotReader) record() ([]byte, error) {
	if r.next.Typeflag != tar.TypeReg || r.next.Size == 0 || r.next.Size > maxRecord {
		return nil, fmt.Errorf("its part %q is empty, or larger than %d MiB", r.next.Name, maxRecord>>20)
	}
	content := make([]byte, r.next.Size)
	if _, err := io.ReadFull(r.files, content); err != nil {
		return nil, r.damaged(err)
	}
	return content, r.advance()
}

// Objects passes on the tenant's keys. If no volume follows, its result says whether the file is sound.
func (r *SnapshotReader) Objects(add func(key string, value []byte) error) error {
	for r.next != nil && strings.HasPrefix(r.next.Name, objectsDir) {
		key := strings.TrimPrefix(r.next.Name, objectsDir)
		value, err := r.record()
		if err == nil {
			err = add(key, value)
		}
		if err != nil {
			return err
		}
	}
	return r.expect(r.Volumes)
}

// expect checks that what follows is the first of these volumes, or the end.
func (r *SnapshotReader) expect(volumes []Claim) error {
	switch {
	case r.next == nil && len(volumes) > 0:
		return r.damaged(fmt.Errorf("it lacks the volume %s", volumes[0]))
	case r.next != nil && (len(volumes) == 0 || r.next.Name != volumeName):
		return r.damaged(fmt.Errorf("it has %q out of place", r.next.Name))
	}
	return nil
}

// EachVolume passes on the manifest's volumes. visit need not read the files.
func (r *SnapshotReader) EachVolume(visit func(Volume, Files) error) error {
	for i, claim := range r.Volumes {
		var volume Volume
		described, err := r.record()
		if err != nil {
			return err
		}
		if err := json.Unmarshal(described, &volume); err != nil || volume.Claim != claim {
			return r.damaged(fmt.Errorf("it lacks the volume %s", claim))
		}
		files := r.tree(volumesDir + claim.String() + "/")
		if err := visit(volume, files); err != nil {
			return err
		}
		if err := files(func(*tar.Header, io.Reader) error { return nil }); err != nil {
			return err
		}
		if err := r.expect(r.Volumes[i+1:]); err != nil {
			return err
		}
	}
	return nil
}

func (r *SnapshotReader) tree(prefix string) Files {
	var walk walk
	return func(add func(*tar.Header, io.Reader) error) error {
		for r.next != nil && strings.HasPrefix(r.next.Name, prefix) {
			file, inside := Under("", r.next), true
			if file.Name = strings.TrimPrefix(file.Name, prefix); file.Typeflag == tar.TypeLink {
				file.Linkname, inside = strings.CutPrefix(file.Linkname, prefix)
			}
			if err := walk.step(file, inside); err != nil {
				return fmt.Errorf("its file %q in %s %w", file.Name, path.Clean(prefix), err)
			}
			if err := add(file, content{r}); err != nil {
				return err
			}
			if err := r.advance(); err != nil {
				return err
			}
		}
		return nil
	}
}

// content is that of the reader's present file.
type content struct{ r *SnapshotReader }

func (c content) Read(into []byte) (int, error) {
	n, err := c.r.files.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		err = c.r.damaged(err)
	}
	return n, err
}
