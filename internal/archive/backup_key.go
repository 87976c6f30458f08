package archive

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"

	"filippo.io/age"
)

// maxAgeHeaderSize holds the header of a file with dozens of recipients.
const maxAgeHeaderSize = 64 << 10

// Key is an age identity with its public key.
type Key struct {
	Identity  age.Identity
	Recipient age.Recipient
	// ID is a short digest of the public key. It is a stored format.
	ID string
}

// ParseKeys reads an age identity file, as ParseIdentities does. It returns at least one key.
func ParseKeys(content []byte) ([]Key, error) {
	identities, err := ParseIdentities(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	keys := make([]Key, len(identities))
	for i, identity := range identities {
		var recipient age.Recipient
		switch identity := identity.(type) {
		case *age.HybridIdentity:
			recipient = identity.Recipient()
		case *age.X25519Identity:
			recipient = identity.Recipient()
		default:
			return nil, fmt.Errorf("key %d has the unsupported type %T", i+1, identity)
		}
		keys[i] = Key{Identity: identity, Recipient: recipient, ID: fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, recipient)))}
	}
	return keys, nil
}

// PeekAgeHeader returns the header of an age file, or nil for other content, and a reader that has consumed nothing.
func PeekAgeHeader(r io.Reader) ([]byte, io.Reader) {
	buffered := bufio.NewReaderSize(r, maxAgeHeaderSize)
	start, _ := buffered.Peek(maxAgeHeaderSize)            // The next read returns the error.
	header, _ := age.ExtractHeader(bytes.NewReader(start)) // Decrypt reports a damaged header.
	return header, buffered
}
