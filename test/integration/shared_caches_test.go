package integration

import (
	"strings"
	"testing"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	. "github.com/sublet-dev/sublet/test/harness"
)

func TestCloneHasItsOwnOpenAPI(t *testing.T) {
	t.Parallel()
	source, name := newTenant(t), freeName(t)
	source.Put(t, "%s\n---\n%s", widgetCRD, widgetManifest)
	shared.sublet(t, "clone "+source.Name+" "+name)
	for _, tenant := range []*Tenant{source, shared.Tenant(t, name)} {
		description := "Schema of " + tenant.Name
		Edit(t, tenant.Cluster, "widgets.example.com", "", func(crd *extensionsv1.CustomResourceDefinition) {
			crd.Spec.Versions[0].Schema.OpenAPIV3Schema.Description = description
		})
		for _, path := range []string{"/openapi/v2", "/openapi/v3/apis/example.com/v1"} {
			var document string
			Eventually(t, func() error {
				document = mustGet(t, tenant.Cluster, path)
				return Holds(strings.Contains(document, "Schema of "), "%s does not have the edit", path)
			})
			Must(t, Holds(strings.Contains(document, description), "%s of %s has another tenant's schema", path, tenant.Name))
		}
	}
}
