package integration

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/internal/gateway"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

func newMergePatch(format string, args ...any) client.Patch {
	return client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))
}

func TestGatewayAdmitsEveryWrite(t *testing.T) {
	t.Parallel()
	g := shared.newGateway(t, "classes: {storage: [unprovisioned]}")
	Await[corev1.ServiceAccount](t, g.Cluster, "default", nil)
	// hostUser calls the host as the gateway does, with no conversion.
	hostUser := shared.As(t, func(config *rest.Config) {
		config.Impersonate.UserName = gateway.User(&translate.Tenant{Name: g.Name, View: g.view})
	})
	hostNamespace := g.view.HostNamespace("default")

	t.Run("any form of resourceVersion", func(t *testing.T) {
		for index, format := range []string{"0%.0s", "00%.0s", "0%s"} {
			name := fmt.Sprint("version-", index)
			g.putNamespaces(t, name)
			namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
			namespace.ResourceVersion = fmt.Sprintf(format, Await[corev1.Namespace](t, g.Cluster, name, nil).ResourceVersion)
			Must(t, g.Update(t.Context(), namespace))
			Must(t, Same(Await[corev1.Namespace](t, shared.Cluster, g.view.HostNamespace(name), nil).Labels["pod-security.kubernetes.io/enforce"], "baseline"))
		}
	})
	t.Run("a stale write is a conflict", func(t *testing.T) {
		pod := runPod(t, g.Tenant, "web")
		pod.ResourceVersion = "1"
		Must(t, Fails(g.Update(t.Context(), pod), apierrors.IsConflict))
		pod.Status.Phase = corev1.PodPending // Admission denies this against the current version.
		Must(t, Fails(g.Status().Update(t.Context(), pod), apierrors.IsConflict))
	})
	t.Run("a TokenRequest with no spec", func(t *testing.T) {
		for _, body := range []string{`{}`, `{"spec": null}`, `null`, " null\n", `{"spec": {"audiences": ["a"]}, "spec": null}`} {
			issued := &authenticationv1.TokenRequest{}
			Must(t, g.Typed.CoreV1().RESTClient().Post().RequestURI("/api/v1/namespaces/default/serviceaccounts/default/token").
				SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(body)).Do(t.Context()).Into(issued))
			_, hostErr := whoAmI(t, shared.WithToken(t, issued.Status.Token))
			_, tenantErr := whoAmI(t, g.WithToken(t, issued.Status.Token))
			if err := errors.Join(Fails(hostErr, apierrors.IsUnauthorized), tenantErr); err != nil {
				t.Errorf("%q: %v", body, err)
			}
		}
	})
	t.Run("the webhook checks audiences", func(t *testing.T) {
		for _, audiences := range [][]string{nil, {g.view.HostAudience("a"), "https://kubernetes.default.svc"}, {"sublet:other:a"}} {
			request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}
			_, err := hostUser.Typed.CoreV1().ServiceAccounts(hostNamespace).CreateToken(t.Context(), "default", request, metav1.CreateOptions{})
			Refused(t, err, "spec.audiences")
		}
		// Kubelets and the host's admins are not limited.
		_, err := shared.Typed.CoreV1().ServiceAccounts(hostNamespace).CreateToken(t.Context(), "default", &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
		Must(t, err)
	})
	t.Run("a custom resource named events", func(t *testing.T) {
		g.Put(t, "%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}", strings.ReplaceAll(widgetCRD, "widgets", "events"))
		group := g.view.HostGroup("example.com")
		Refused(t, hostUser.Typed.CoreV1().RESTClient().Post().AbsPath("/apis", group, "v1/namespaces", hostNamespace, "events").SetHeader("Content-Type", runtime.ContentTypeJSON).
			Body(fmt.Appendf(nil, `{"apiVersion": "%s/v1", "kind": "Widget", "metadata": {"name": "x", "labels": {"sublet.dev/tenant": "other"}}}`, group)).Do(t.Context()).Error(), "sublet.dev/tenant")
	})
	// A claim's request can shrink to its status.capacity, and quota counts the request.
	t.Run("a claim's capacity", func(t *testing.T) {
		g.Put(t, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {storageClassName: unprovisioned, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}")
		claim := Await[corev1.PersistentVolumeClaim](t, g.Cluster, "data", nil)
		Refused(t, g.Status().Patch(t.Context(), claim, newMergePatch(`{"status": {"capacity": {"storage": "1Mi"}}}`)), "status.capacity")
		Must(t, g.Status().Patch(t.Context(), claim, newMergePatch(`{"status": {"conditions": [{"type": "Tested", "status": "True"}]}}`)))
	})
}

func TestTerminatingIngressIsAdmitted(t *testing.T) {
	t.Parallel()
	shared.Put(t, "{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: edge}, spec: {controller: example.com/edge}}")
	tenant := shared.NewTenant(t, "classes: {ingress: [edge]}, network: {hosts: [terminating.example.com]}")
	Await[networkingv1.IngressClass](t, tenant.Cluster, "edge", nil)
	tenant.Put(t, "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web, finalizers: [example.com/x]}, spec: {ingressClassName: edge, rules: [{host: terminating.example.com}]}}")
	ingress := Await[networkingv1.Ingress](t, tenant.Cluster, "web", nil)
	Must(t, tenant.Delete(t.Context(), ingress))
	Refused(t, tenant.Patch(t.Context(), ingress, newMergePatch(`{"spec": {"rules": [{"host": "ungranted.example.com"}]}}`)), "ungranted.example.com")
	Must(t, tenant.Patch(t.Context(), ingress, newMergePatch(`{"metadata": {"finalizers": null}}`)))
	AwaitGone[networkingv1.Ingress](t, tenant.Cluster, "web")
}
