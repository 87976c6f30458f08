package archive

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"filippo.io/age"
)

// EncryptedSpool is a temporary file that is written once and then read any number of times.
// Its key is only in memory, so the disk never holds the plaintext.
type EncryptedSpool struct {
	io.Writer
	file          *os.File
	identity      *age.HybridIdentity
	finishWriting func() error
}

// NewEncryptedSpool creates an unlinked file in dir. The caller must close it.
func NewEncryptedSpool(dir string) (*EncryptedSpool, error) {
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		return nil, err
	}
	file, err := Spool(dir)
	if err != nil {
		return nil, err
	}
	writer, err := age.Encrypt(file, identity.Recipient())
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &EncryptedSpool{Writer: writer, file: file, identity: identity, finishWriting: sync.OnceValue(writer.Close)}, nil
}

// NewReader returns an independent reader of everything written. Writes fail after the first call.
func (s *EncryptedSpool) NewReader() (io.Reader, error) {
	if err := s.finishWriting(); err != nil {
		return nil, fmt.Errorf("writing the spool file: %w", err)
	}
	return age.Decrypt(io.NewSectionReader(s.file, 0, math.MaxInt64), s.identity)
}

// Close releases the disk space.
func (s *EncryptedSpool) Close() error { return s.file.Close() }
