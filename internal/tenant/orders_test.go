package tenant

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// The golden files contain the JSON that released servers and Dedicated pods exchange. Do not edit them:
// a release may add keys, but it must decode and encode every existing key with the same spelling.
func TestDedicatedWireFormatKeepsReleasedKeys(t *testing.T) {
	t.Run("orders", checkRoundTrip[Orders]("orders.golden.json"))
	t.Run("report", checkRoundTrip[report]("report.golden.json"))
}

func checkRoundTrip[Message any](fileName string) func(*testing.T) {
	return func(t *testing.T) {
		golden, err := os.ReadFile(filepath.Join("testdata", filepath.Base(fileName)))
		if err != nil {
			t.Fatal(err)
		}
		encoded, err := json.Marshal(decodeJSON[Message](t, golden))
		if err != nil {
			t.Fatal(err)
		}
		requireJSONSubset(t, "", decodeJSON[any](t, golden), decodeJSON[any](t, encoded))
	}
}

func decodeJSON[Value any](t *testing.T, data []byte) (value Value) {
	t.Helper()
	if err := json.Unmarshal(data, &value); err != nil {
		t.Fatal(err)
	}
	return value
}

// requireJSONSubset reports each value in expected that actual lacks. Keys are case-sensitive.
func requireJSONSubset(t *testing.T, path string, expected, actual any) {
	t.Helper()
	switch expected := expected.(type) {
	case map[string]any:
		object, _ := actual.(map[string]any)
		for key, value := range expected {
			requireJSONSubset(t, path+"."+key, value, object[key])
		}
	case []any:
		items, _ := actual.([]any)
		if len(items) != len(expected) {
			t.Errorf("%s has %d items, expected %d", path, len(items), len(expected))
			return
		}
		for index, value := range expected {
			requireJSONSubset(t, fmt.Sprintf("%s[%d]", path, index), value, items[index])
		}
	default:
		if actual != expected {
			t.Errorf("%s is %v, expected %v", path, actual, expected)
		}
	}
}
