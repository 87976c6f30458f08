package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/server"
)

// maxListedOrphans bounds the length of the report.
const maxListedOrphans = 50

func checkRollback(health server.Health) error {
	if health.Rollback == "" {
		return nil
	}
	return doubt{errors.New(health.Rollback)}
}

func checkOrphans(health server.Health) error {
	switch {
	case health.OrphansError != "":
		return doubt{errors.New(health.OrphansError)}
	case len(health.Orphans) == 0:
		return nil
	}
	return doubt{fmt.Errorf("found %s, as after the loss of the Tenant CRD or a restore of the host, which Sublet leaves alone: %s; to delete such a namespace, first annotate it with %s=true",
		count(len(health.Orphans), "orphan"), strings.Join(health.Orphans[:min(len(health.Orphans), maxListedOrphans)], ", "), v1alpha1.AllowDeletionAnnotation)}
}
