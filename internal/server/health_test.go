package server

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sublet-dev/sublet/internal/store"
)

// checkGoldenJSON fails if a field of golden has been renamed or removed.
func checkGoldenJSON[T any](t *testing.T, golden string, expected T) {
	t.Helper()
	var actual T
	if err := json.Unmarshal([]byte(golden), &actual); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(expected, actual); diff != "" {
		t.Error(diff)
	}
}

func TestHealthKeepsItsJSONNames(t *testing.T) {
	checkGoldenJSON(t, `{
		"Enforcement": {"status": "True"}, "Webhook": "timeout", "Store": {"Size": 1, "InUse": 2, "Free": 3, "Capacity": 4},
		"Backups": {"scheduled": true, "newest": "2027-01-01T00:00:00Z", "error": "full", "missing": ["a"], "keyExportedTo": "file"}
	}`, Health{
		Enforcement: metav1.Condition{Status: metav1.ConditionTrue}, Webhook: "timeout", Store: store.Usage{Size: 1, InUse: 2, Free: 3, Capacity: 4},
		Backups: &BackupHealth{Scheduled: true, Newest: time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC), Error: "full", Missing: []string{"a"}, KeyExportedTo: "file"},
	})
}
