package syncer

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// checkWireFormat fails unless the golden file decodes to expected, and expected encodes to that file.
func checkWireFormat[T any](t *testing.T, fileName string, expected T) {
	t.Helper()
	golden, err := os.ReadFile(filepath.Join("testdata", fileName))
	if err != nil {
		t.Fatal(err)
	}
	var decoded T
	if err := json.Unmarshal(golden, &decoded); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(expected, decoded); diff != "" {
		t.Errorf("decoding %s (-expected +actual):\n%s", fileName, diff)
	}
	encoded, err := json.MarshalIndent(expected, "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(golden), string(encoded)+"\n"); diff != "" {
		t.Errorf("encoding %s (-expected +actual):\n%s", fileName, diff)
	}
}

// These requests pass between the server and Dedicated pods of other releases.
func TestWardenRequestsKeepTheirWireFormat(t *testing.T) {
	t.Parallel()
	checkWireFormat(t, "name_claim.json", NameClaim{
		Owner: "sublet-team", Names: []string{"shop.example.com"}, Routes: true, DryRun: true,
		Custom: schema.GroupVersionKind{Group: "networking.istio.io", Version: "v1", Kind: "VirtualService"},
	})
	checkWireFormat(t, "kubelet_page.json", KubeletPage{Node: "node-1", Path: "stats/summary"})
}
