package tenant

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/store"
)

const (
	recordKey         = "meta/tenant"
	editionAnnotation = "sublet.dev/edition"
	// storeFormat is the version of everything in a tenant's key space.
	storeFormat = 1
)

// record is what the server remembers of a tenant. Its JSON is a stored format.
type record struct {
	Format   int          `json:"format"`
	Identity pki.Identity `json:"identity"`
	API      endpoint     `json:"api"`
	DNS      endpoint     `json:"dns"`

	// Rotation is the last that has been carried out.
	Rotation int64 `json:"rotation,omitempty"`
	// Owner is the last spec.owner that may have read the kubeconfig. Replacing it rotates the credentials.
	Owner string `json:"owner,omitempty"`
	// Edition is new at each restore, and on the Tenant too. It tells this data from what an earlier store may still have.
	Edition string `json:"edition,omitempty"`

	stored store.Entry
}

// endpoint is a host Service, and the server's port behind it.
type endpoint struct {
	ClusterIP netip.Addr `json:"clusterIP"`
	Port      uint16     `json:"port"`
}

// readRecord returns nil for a tenant that the store does not know.
func readRecord(ctx context.Context, space *store.Space) (*record, error) {
	entry, err := space.Get(ctx, recordKey)
	if err != nil || entry.Revision == 0 {
		return nil, err
	}
	r := &record{stored: entry}
	if err := json.Unmarshal(entry.Value, r); err != nil {
		return nil, fmt.Errorf("reading the tenant's record in the store: %w", err)
	}
	if r.Format != storeFormat {
		return nil, fmt.Errorf("the tenant is stored in format %d, and this release reads format %d; run a newer Sublet", r.Format, storeFormat)
	}
	return r, nil
}

// loadRecord comes before any write to the host. Starting a known tenant on an
// empty store would tell the syncer to delete all its pods.
func (s *scope) loadRecord(ctx context.Context) (err error) {
	switch s.record, err = readRecord(ctx, s.space); {
	case s.record.isOutdated(s.tenant):
		s.stop(s.tenant.Name)
		return &notReady{v1alpha1.ReasonStoreMissing, "The tenant has been restored into another store since this one had it, so its pods are left as they are. " +
			"Go back to that store, or run 'sublet server restore --overwrite'."}
	case err != nil || s.record != nil:
		return err
	}
	if s.delegates(s.tenant) {
		if s.record, err = s.recordFromOrders(ctx); err != nil || s.record != nil {
			return err
		}
	}
	if s.tenant.Status.HostNamespace != "" {
		return &notReady{v1alpha1.ReasonStoreMissing, "This server's store has no data for the tenant, so its pods are left as they are. " +
			"Start the server with the volume or --dir that it had, run 'sublet server restore', or delete the Tenant."}
	}
	s.record = &record{Format: storeFormat, Rotation: s.tenant.Spec.Access.Rotation, Edition: s.tenant.Annotations[editionAnnotation], stored: store.Entry{Key: recordKey}}
	s.record.Identity, err = pki.NewIdentity(s.tenant.Name, s.Clock.Now())
	return err
}

func (r *record) isOutdated(tenant *v1alpha1.Tenant) bool {
	edition := tenant.Annotations[editionAnnotation]
	return r != nil && edition != "" && r.Edition != edition && tenant.Spec.Mode != v1alpha1.ModeDedicated
}

func (s *scope) markEdition(ctx context.Context) (err error) {
	if s.record, err = readRecord(ctx, s.space); err != nil || s.record == nil {
		return err
	}
	s.record.Edition = rand.String(16)
	if err := s.saveRecord(ctx); err != nil {
		return err
	}
	return s.annotate(ctx, s.tenant, editionAnnotation, &s.record.Edition)
}

func (s *scope) saveRecord(ctx context.Context) error {
	entry := s.record.stored
	value, err := json.Marshal(s.record)
	if err != nil || bytes.Equal(value, entry.Value) {
		return err
	}
	entry.Value = value
	_, written, err := s.space.Put(ctx, entry)
	if err == nil && !written {
		return errors.New("the tenant's record in the store changed while it was being written")
	}
	return err
}
