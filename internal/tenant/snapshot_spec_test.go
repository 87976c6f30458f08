package tenant

import (
	"encoding/json"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// The golden file is what the CLI of an earlier release sends. Never change it.
func TestUnpackOptionsWireFormat(t *testing.T) {
	golden, err := os.ReadFile("testdata/unpack-options.golden.json")
	if err != nil {
		t.Fatal(err)
	}
	expected := UnpackOptions{Name: "copy", Overwrite: true, TrustSpec: true, Mode: v1alpha1.ModeDedicated, StorageClasses: map[string]string{"old": "new"}}
	if encoded, err := json.Marshal(expected); err != nil || string(encoded) != strings.TrimSpace(string(golden)) {
		t.Errorf("encoded %s, expected %s: %v", encoded, golden, err)
	}
	var decoded UnpackOptions
	if err := json.Unmarshal(golden, &decoded); err != nil || !reflect.DeepEqual(decoded, expected) {
		t.Errorf("decoded %+v, expected %+v: %v", decoded, expected, err)
	}
}
