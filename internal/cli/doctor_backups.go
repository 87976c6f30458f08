package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sublet-dev/sublet/internal/server"
)

// checkBackups takes nil from a server of an earlier release.
func (d *doctor) checkBackups(health *server.BackupHealth) {
	if health == nil {
		d.report("Backups", doubt{errors.New("the server is of an earlier release, whose backups are not encrypted; upgrade it")})
		return
	}
	d.report("Scheduled backups", checkSchedule(health))
	if health.KeyExportedTo == "" {
		d.report("The backup key", doubt{errors.New("it has not been exported, so losing the host would make every backup useless; run 'sublet server export-key'")})
		return
	}
	d.report("The backup key has been exported to "+health.KeyExportedTo, nil)
}

func checkSchedule(health *server.BackupHealth) error {
	switch {
	case health.Error != "":
		return errors.New(health.Error)
	case !health.Scheduled:
		return doubt{errors.New("they are off; set the chart's backups.enabled, or --backup-dir of 'sublet serve'")}
	case len(health.Missing) > 0:
		return doubt{fmt.Errorf("at %s, %s", health.Newest.Format(time.RFC3339), strings.Join(health.Missing, "; "))}
	}
	return nil
}
