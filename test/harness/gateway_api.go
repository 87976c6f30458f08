package harness

import (
	"testing"

	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/gateway-api/pkg/consts"
)

// GatewayAPICRDs are the standard CRDs of the Gateway API release that Sublet imports, by name.
func GatewayAPICRDs(t testing.TB) map[string]*extensionsv1.CustomResourceDefinition {
	t.Helper()
	return moduleCRDs(t, "sigs.k8s.io/gateway-api@"+consts.BundleVersion, "config/crd/standard/*s.yaml")
}
