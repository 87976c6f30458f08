package openapi

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"k8s.io/kube-openapi/pkg/validation/spec"
)

func TestMergeV2LeavesBuiltinDocumentUnchanged(t *testing.T) {
	newDocument := func(group string) *spec.Swagger {
		document := &spec.Swagger{}
		const format = `{"swagger": "2.0", "paths": {"/apis/%s/v1/": {"get": {}}}, "definitions": {"DeleteOptions":
			{"type": "object", "x-kubernetes-group-version-kind": [{"group": %[1]q, "version": "v1", "kind": "DeleteOptions"}]}}}`
		if err := json.Unmarshal(fmt.Appendf(nil, format, group), document); err != nil {
			t.Fatal(err)
		}
		return document
	}
	builtin := newDocument("apps")
	if _, err := mergeV2(builtin, Extensions{}, []*spec.Swagger{newDocument("private.example.com")}); err != nil {
		t.Fatal(err)
	}
	if encoded, err := json.Marshal(builtin); err != nil || strings.Contains(string(encoded), "private.example.com") {
		t.Fatalf("the document that all tenants share has one tenant's API group: %s, %v", encoded, err)
	}
}
