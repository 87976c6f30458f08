package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/sublet-dev/sublet/api/v1alpha1"
)

// maxManifest is the most that the host would take in one request.
const maxManifest = 3 << 20

func tenantType() metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion().String(), Kind: "Tenant"}
}

// readManifest reads one Tenant, in YAML or JSON, from path or for "-" from stdin.
func readManifest(path string, stdin io.Reader) (*v1alpha1.Tenant, error) {
	source := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	tenant, err := decodeTenant(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return tenant, nil
}

func decodeTenant(source io.Reader) (*v1alpha1.Tenant, error) {
	limited := &io.LimitedReader{R: source, N: maxManifest + 1}
	reader := utilyaml.NewYAMLReader(bufio.NewReader(transform.NewReader(limited, unicode.BOMOverride(transform.Nop))))
	var documents [][]byte
	for {
		document, err := reader.Read()
		if limited.N == 0 {
			return nil, fmt.Errorf("it is larger than %d MiB", maxManifest>>20)
		}
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err != nil {
			return nil, err
		}
		if string(document) != "null" {
			documents = append(documents, document)
		}
	}
	if len(documents) != 1 {
		return nil, fmt.Errorf("it holds %d documents, and create takes one Tenant; use 'kubectl apply' for several", len(documents))
	}
	tenant := &v1alpha1.Tenant{}
	unknown, err := strictjson.UnmarshalStrict(documents[0], tenant)
	if err == nil && tenant.TypeMeta != tenantType() {
		return nil, fmt.Errorf("it has apiVersion %q and kind %q, not %s and Tenant", tenant.APIVersion, tenant.Kind, v1alpha1.GroupVersion())
	}
	return tenant, errors.Join(append(unknown, err)...)
}
