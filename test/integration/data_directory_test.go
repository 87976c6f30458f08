package integration

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	. "github.com/sublet-dev/sublet/test/harness"
)

// findFilesContaining returns the regular files below directory that contain any of the patterns.
func findFilesContaining(t *testing.T, directory string, patterns ...string) (paths []string) {
	t.Helper()
	Must(t, filepath.WalkDir(directory, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && entry.Type().IsRegular() {
			content, err = os.ReadFile(path) //nolint:gosec // The test owns the directory.
		}
		if errors.Is(err, fs.ErrNotExist) { // The server is running.
			return nil
		}
		for _, pattern := range patterns {
			if bytes.Contains(content, []byte(pattern)) {
				paths = append(paths, path)
			}
		}
		return err
	}))
	return paths
}

func TestDataDirectoryHasNoPrivateKey(t *testing.T) {
	t.Parallel()
	tenant := shared.NewTenant(t, "audit: RequestResponse")
	Must(t, Contains(shared.sublet(t, "kubeconfig "+tenant.Name+" --user alice"), "client-certificate-data"))
	// The PEM label of the keys that the server generates, and "BEGIN EC PRIVATE KEY" as base64 encodes it in JSON and in a kubeconfig.
	Must(t, Same(findFilesContaining(t, filepath.Join(shared.dir, "data"), "BEGIN EC PRIVATE KEY", "LS0tLS1CRUdJTiBFQyBQUklWQVRFIEtFWS0tLS0t"), nil))
}

// It is not parallel: the host would first delete the namespaces of all the other tests' tenants.
func TestAuditLogIsNotInheritedByName(t *testing.T) {
	name, directory := tenantName(t), filepath.Join(shared.dir, "data", "audit")
	logRequest := func(marker string) string {
		shared.Put(t, tenantYAML, name, "audit: Metadata")
		shared.Tenant(t, name).Put(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}", marker)
		var content []byte
		Eventually(t, func() (err error) {
			content, err = os.ReadFile(filepath.Join(directory, name+".log"))
			return errors.Join(err, Contains(string(content), marker))
		})
		return string(content)
	}
	logRequest("of-first-" + name)
	first := Await[v1alpha1.Tenant](t, shared.Cluster, name, nil)
	Must(t, shared.Delete(t.Context(), first))
	AwaitGone[v1alpha1.Tenant](t, shared.Cluster, name)

	Must(t, Holds(!strings.Contains(logRequest("of-second-"+name), "of-first-"), "the second tenant's log has events of the first"))
	Must(t, Same(findFilesContaining(t, directory, "of-first-"+name), []string{filepath.Join(directory, "deleted", name+"."+string(first.UID), name+".log")}))
}
