package integration

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/pki"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

func newTenant(t *testing.T) *Tenant {
	t.Helper()
	return shared.NewTenant(t, "")
}

// podYAML is a pod labelled app=NAME, with more fields for its spec.
func podYAML(name, spec string) string {
	key := Key(name)
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {namespace: %q, name: %q, labels: {app: %[2]q}}
spec: {containers: [{name: main, image: nginx}], %s}`, key.Namespace, key.Name, spec)
}

func runPod(t *testing.T, tenant *Tenant, name string) *corev1.Pod {
	t.Helper()
	tenant.Put(t, "%s", podYAML(name, ""))
	return tenant.ReadyPod(t, name)
}

// onHost names the host copy of a tenant's object.
func onHost(tenant *Tenant, name string) string {
	return tenant.HostNamespace + "/" + translate.Name(Key(name).Namespace, Key(name).Name)
}

const widgetCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          size: {type: integer, description: How big it is., x-kubernetes-validations: [{rule: self < 10}]}`

func token(t *testing.T, tenant *Tenant, account string) string {
	t.Helper()
	key := Key(account)
	issued, err := tenant.Typed.CoreV1().ServiceAccounts(key.Namespace).CreateToken(t.Context(), key.Name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	Must(t, err)
	return issued.Status.Token
}

func whoAmI(t *testing.T, c *Cluster) (string, error) {
	t.Helper()
	review, err := c.Typed.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return review.Status.UserInfo.Username, err
}

func get(t *testing.T, c *Cluster, path string) (string, error) {
	t.Helper()
	result := c.Typed.CoreV1().RESTClient().Get().RequestURI(path).SetHeader("Accept", "application/json, */*").Do(t.Context())
	body, _ := result.Raw()
	if err := result.Error(); err != nil {
		return "", fmt.Errorf("%w: %s", err, body)
	}
	return string(body), nil
}

func mustGet(t *testing.T, c *Cluster, path string) string {
	t.Helper()
	body, err := get(t, c, path)
	Must(t, err)
	return body
}

// backend is a test's HTTPS server, standing for port 8443 of the pod behind the Service "backend".
type backend struct {
	*httptest.Server
	ip          string
	caBundle    string
	connections atomic.Int32
}

func newBackend(t *testing.T, tenant *Tenant, handler http.HandlerFunc) *backend {
	t.Helper()
	b := &backend{Server: httptest.NewUnstartedServer(handler), ip: runPod(t, tenant, "backend").Status.PodIP}
	ca, err := pki.NewAuthority("test", time.Now())
	Must(t, err)
	pair, err := ca.Server([]string{"backend.default.svc", "kubernetes.default.svc", b.ip, "127.0.0.1"}, time.Now())
	Must(t, err)
	certificate, err := pair.TLS()
	Must(t, err)
	b.caBundle = base64.StdEncoding.EncodeToString(ca.Cert)
	b.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert}
	b.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			b.connections.Add(1)
		}
	}
	b.StartTLS()
	shared.listeners.Store(b.ip+":8443", b.Listener.Addr().String())
	t.Cleanup(func() {
		shared.listeners.Delete(b.ip + ":8443")
		b.Close()
	})
	tenant.Put(t, `
apiVersion: v1
kind: Service
metadata: {name: backend}
spec: {selector: {app: backend}, ports: [{name: https, port: 443, targetPort: 8443}]}`)
	Eventually(t, func() error {
		slices := &discoveryv1.EndpointSliceList{}
		Must(t, tenant.List(t.Context(), slices, client.MatchingLabels{discoveryv1.LabelServiceName: "backend"}))
		return Holds(len(slices.Items) == 1 && len(slices.Items[0].Endpoints) == 1, "the Service has %+v", slices.Items)
	})
	return b
}

// admit serves admission reviews.
func admit(decide func(*http.Request, *admissionv1.AdmissionRequest) admissionv1.AdmissionResponse) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		review.Response = new(decide(r, review.Request))
		review.Response.UID = review.Request.UID
		reply(w, review)
	}
}

func reply[T any](w http.ResponseWriter, body T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body)
}

// webhookYAML is a fail-closed webhook, Mutating or Validating, on creates of a core resource.
func webhookYAML(kind, resource, clientConfig string) string {
	return fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: %sWebhookConfiguration
metadata: {name: test}
webhooks:
- name: test.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {%s}
  rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [%q]}]`, kind, clientConfig, resource)
}

func (b *backend) service() string {
	return "service: {namespace: default, name: backend}, caBundle: " + b.caBundle
}

func createSecret(t *testing.T, c *Cluster) error {
	t.Helper()
	return c.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "probe-"}})
}
