package integration

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/openapi3"
	"sigs.k8s.io/controller-runtime/pkg/client"

	. "github.com/sublet-dev/sublet/test/harness"
)

const widgetPath = "/apis/example.com/v1/namespaces/default/widgets/w"

func TestCustomResources(t *testing.T) {
	t.Parallel()
	tenant, other := newTenant(t), newTenant(t)
	tenant.Put(t, "%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, finalizers: [example.com/a]}, size: 3}", widgetCRD)
	Refused(t, tenant.TryApply(t.Context(), "{apiVersion: example.com/v1, kind: Widget, metadata: {name: big}, size: 11}"), "self < 10")

	// Two managers share the list only if apply knows the schema of metadata.
	second := &unstructured.Unstructured{}
	Must(t, second.UnmarshalJSON([]byte(`{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "default", "name": "w", "finalizers": ["example.com/b"]}}`)))
	Must(t, tenant.Apply(t.Context(), client.ApplyConfigurationFromUnstructured(second), client.FieldOwner("second")))
	Must(t, Same(second.GetFinalizers(), []string{"example.com/a", "example.com/b"}))

	for _, path := range []string{"/apis", "/apis/example.com", "/openapi/v2", "/openapi/v3"} {
		Must(t, Contains(mustGet(t, tenant.Cluster, path), "example.com/v1"))
		theirs, _ := get(t, other.Cluster, path)
		Must(t, Same(strings.Contains(theirs, "example.com/v1"), false))
	}
	root := openapi3.NewRoot(tenant.Typed.Discovery().OpenAPIV3())
	document, err := root.GVSpec(schema.GroupVersion{Group: "example.com", Version: "v1"})
	Must(t, err)
	Must(t, Same(document.Components.Schemas["com.example.v1.Widget"].Properties["size"].Description, "How big it is."))
	_, err = root.GVSpec(schema.GroupVersion{Group: "apps", Version: "v1"})
	Must(t, err)
	_, err = tenant.Typed.Discovery().OpenAPISchema()
	Must(t, err)
	_, err = get(t, other.Cluster, widgetPath)
	Must(t, Fails(err, apierrors.IsNotFound))
}

func TestDeletingACRDDeletesItsObjects(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	tenant.Put(t, "%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}", widgetCRD)
	var widget metav1.PartialObjectMetadata
	Must(t, json.Unmarshal([]byte(mustGet(t, tenant.Cluster, widgetPath)), &widget))
	tenant.Put(t, "{apiVersion: v1, kind: Secret, metadata: {name: owned, ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: w, uid: %s}]}}", widget.UID)

	Must(t, tenant.Delete(t.Context(), Await[extensionsv1.CustomResourceDefinition](t, tenant.Cluster, "widgets.example.com", nil)))
	AwaitGone[extensionsv1.CustomResourceDefinition](t, tenant.Cluster, "widgets.example.com")
	tenant.Put(t, "%s", widgetCRD)
	Eventually(t, func() error {
		list, err := get(t, tenant.Cluster, "/apis/example.com/v1/widgets")
		return errors.Join(err, Contains(list, `"items":[]`))
	})
	AwaitGone[corev1.Secret](t, tenant.Cluster, "owned")
}

func TestConversionWebhooks(t *testing.T) {
	t.Parallel()
	tenant := newTenant(t)
	backend := newBackend(t, tenant, func(w http.ResponseWriter, r *http.Request) {
		var review extensionsv1.ConversionReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Response = &extensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, object := range review.Request.Objects {
			object.Raw = []byte(strings.NewReplacer(`"example.com/v1"`, `"example.com/v2"`, `"size"`, `"width"`).Replace(string(object.Raw)))
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, object)
		}
		reply(w, review)
	})
	tenant.Put(t, `%s
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object, properties: {width: {type: integer}}}}}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {%s}}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, size: 3}`, widgetCRD, backend.service())
	Must(t, Contains(mustGet(t, tenant.Cluster, strings.Replace(widgetPath, "v1", "v2", 1)), `"width":3`))
}

func TestAggregatedAPIs(t *testing.T) {
	t.Parallel()
	tenant, other := newTenant(t), newTenant(t)
	trust := Await[corev1.ConfigMap](t, tenant.Cluster, "kube-system/extension-apiserver-authentication", nil)
	proxies := x509.NewCertPool()
	proxies.AppendCertsFromPEM([]byte(trust.Data["requestheader-client-ca-file"]))
	backend := newBackend(t, tenant, func(w http.ResponseWriter, r *http.Request) {
		if _, err := r.TLS.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: proxies, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}); err != nil {
			http.Error(w, err.Error(), http.StatusUnauthorized)
			return
		}
		switch r.URL.Path {
		case "/apis/wardle.example.com/v1":
			reply(w, metav1.APIResourceList{
				TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIResourceList"}, GroupVersion: "wardle.example.com/v1",
				APIResources: []metav1.APIResource{{Name: "flunders", Kind: "Flunder", Verbs: []string{"get"}}},
			})
		case "/apis/wardle.example.com/v1/flunders/me":
			reply(w, r.Header.Values("X-Remote-User"))
		case "/openapi/v2":
			reply(w, json.RawMessage(`{"swagger": "2.0", "paths": {"/apis/wardle.example.com/v1/flunders": {"get": {}}, "/apis/apps/v1/intruder": {"get": {}}}}`))
		default:
			http.NotFound(w, r)
		}
	})
	tenant.Put(t, `
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1.wardle.example.com}
spec: {group: wardle.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 1, %s}`, backend.service())
	const path = "/apis/wardle.example.com/v1/flunders/me"
	Eventually(t, func() error {
		body, err := tenant.Typed.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("X-Remote-User", "someone-else").DoRaw(t.Context())
		return errors.Join(err, Same(strings.TrimSpace(string(body)), `["admin"]`))
	})
	Eventually(t, func() error {
		_, err := tenant.RESTMapper().RESTMapping(schema.GroupKind{Group: "wardle.example.com", Kind: "Flunder"})
		return err
	})
	document := mustGet(t, tenant.Cluster, "/openapi/v2")
	Must(t, errors.Join(Contains(document, "/apis/wardle.example.com/v1/flunders"), Same(strings.Contains(document, "intruder"), false)))
	_, err := get(t, other.Cluster, path)
	Must(t, Fails(err, apierrors.IsNotFound))
}
