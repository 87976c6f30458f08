package integration

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	extensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/sublet-dev/sublet/api/v1alpha1"
	"github.com/sublet-dev/sublet/internal/translate"
	. "github.com/sublet-dev/sublet/test/harness"
)

// gatewayTenant is one as its admin sees it, with the names that the host has for its things.
type gatewayTenant struct {
	*Tenant
	view translate.View
}

func (w *world) newGateway(t *testing.T, spec string) gatewayTenant {
	t.Helper()
	tenant := w.NewTenant(t, "mode: Gateway, "+spec)
	return gatewayTenant{tenant, translate.NewView(tenant.Name, Await[v1alpha1.Tenant](t, w.Cluster, tenant.Name, nil).UID)}
}

func (g gatewayTenant) onHost(name string) string {
	return g.view.HostNamespace(Key(name).Namespace) + "/" + Key(name).Name
}

func (g gatewayTenant) hidesHost(text string) error {
	text = strings.ReplaceAll(text, "sublet.dev/host-class", "") // It tells the tenant which classes are not its own.
	return Holds(!strings.Contains(text, g.view.ID) && !strings.Contains(text, "sublet.dev/") && !strings.Contains(text, "sublet.invalid"), "the host shows in: %s", text)
}

func (g gatewayTenant) putNamespaces(t *testing.T, names ...string) {
	t.Helper()
	for _, name := range names {
		g.Put(t, "{apiVersion: v1, kind: Namespace, metadata: {name: %s}}", name)
	}
}

// The tests that wait for a namespace to go are not parallel: the host would first delete those of all the others' tenants.
func TestGatewayNamespaces(t *testing.T) {
	g, long := shared.newGateway(t, "limits: {namespaces: 8}"), strings.Repeat("n", 62)
	g.putNamespaces(t, long+"a", long+"b")
	generated := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "x-", Labels: map[string]string{"team": "a", "pod-security.kubernetes.io/enforce": "privileged"}}}
	Must(t, g.Create(t.Context(), generated))
	Must(t, Same(g.Names(t, &corev1.NamespaceList{}), []string{"default", "kube-node-lease", "kube-public", "kube-system", long + "a", long + "b", generated.Name}))
	Must(t, Same(g.Names(t, &corev1.NamespaceList{}, client.MatchingLabels{"team": "a", corev1.LabelMetadataName: generated.Name}), []string{generated.Name}))
	host := Await[corev1.Namespace](t, shared.Cluster, g.view.HostNamespace(generated.Name), nil)
	Must(t, errors.Join(Same(host.Labels["team"], ""), Same(host.Labels["pod-security.kubernetes.io/enforce"], "baseline")))

	Refused(t, g.TryApply(t.Context(), "{apiVersion: v1, kind: Namespace, metadata: {name: -x}}"), "RFC 1123")
	Refused(t, g.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}}), "may not be deleted")
	Refused(t, g.TryApply(t.Context(), "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: none, name: x}}"), `namespaces "none" not found`)
	Must(t, Same(g.Names(t, &corev1.ConfigMapList{}, client.InNamespace("none")), nil))
	g.putNamespaces(t, "eighth")
	Refused(t, g.TryApply(t.Context(), "{apiVersion: v1, kind: Namespace, metadata: {name: ninth}}"), "limit of 8")

	// The tenant can still take off its finalizers in a namespace that is going, and its roles go with it.
	g.Put(t, "{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %sa, name: held, finalizers: [example.com/x]}}\n---\n"+
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: %[1]sa, name: r}}", long)
	Must(t, g.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: long + "a"}}))
	Await(t, g.Cluster, long+"a", func(namespace *corev1.Namespace) error {
		return Contains(fmt.Sprint(namespace.Status), "example.com/x")
	})
	Edit(t, g.Cluster, long+"a/held", "", func(held *corev1.ConfigMap) { held.Finalizers = nil })
	AwaitGone[corev1.Namespace](t, g.Cluster, long+"a")
	g.putNamespaces(t, long+"a")
	Must(t, Same(g.Names(t, &rbacv1.RoleList{}, client.InNamespace(long+"a")), nil))
}

func TestGatewayListsAndWatchesAcrossNamespaces(t *testing.T) {
	g := shared.newGateway(t, "")
	g.putNamespaces(t, "a", "b", "c")
	var want []string
	put := func(name string) {
		g.Put(t, "{apiVersion: v1, kind: Secret, metadata: {namespace: %s, name: %s}}", Key(name).Namespace, Key(name).Name)
		want = append(want, name)
	}
	for _, name := range []string{"a/s1", "a/s2", "a/s3", "c/s1", "c/s2", "default/s1", "kube-system/s1"} {
		put(name)
	}
	secrets := g.Typed.CoreV1().Secrets(metav1.NamespaceAll)
	var paged []string
	var version string
	for options := (metav1.ListOptions{Limit: 2}); version == "" || options.Continue != ""; {
		page, err := secrets.List(t.Context(), options)
		Must(t, errors.Join(err, Same(page.ResourceVersion, cmp.Or(version, page.ResourceVersion)), Same(len(page.Items), min(2, 7-len(paged)))))
		for _, secret := range page.Items {
			paged = append(paged, secret.Namespace+"/"+secret.Name)
		}
		if options.Continue = page.Continue; version == "" {
			version = page.ResourceVersion
			put("default/late")
		}
	}
	Must(t, Same(paged, want[:7]))
	Must(t, Same(g.Names(t, &corev1.SecretList{}, client.MatchingFields{"metadata.namespace": "c"}), []string{"c/s1", "c/s2"}))

	informer := coreinformers.NewSecretInformer(g.Typed, metav1.NamespaceAll, 0, nil)
	go informer.RunWithContext(t.Context())
	resumed, err := secrets.Watch(t.Context(), metav1.ListOptions{ResourceVersion: version})
	Must(t, err)
	early, err := g.Typed.CoreV1().Secrets("later").Watch(t.Context(), metav1.ListOptions{})
	Must(t, err)
	Must(t, Same(cache.WaitForCacheSync(t.Context().Done(), informer.HasSynced), true))
	g.putNamespaces(t, "later")
	put("later/s")
	next := func(w watch.Interface) string {
		return client.ObjectKeyFromObject((<-w.ResultChan()).Object.(*corev1.Secret)).String()
	}
	Must(t, Same([]string{next(resumed), next(resumed), next(early)}, []string{"default/late", "later/s", "later/s"}))
	informerHas := func(names []string) {
		Eventually(t, func() error {
			return Same(slices.Sorted(slices.Values(informer.GetStore().ListKeys())), slices.Sorted(slices.Values(names)))
		})
	}
	informerHas(want)

	// A watch from before a namespace went cannot be told of its objects' end, so it must start anew.
	Must(t, g.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "a"}}))
	AwaitGone[corev1.Namespace](t, g.Cluster, "a")
	informerHas(want[3:])
	_, err = secrets.Watch(t.Context(), metav1.ListOptions{ResourceVersion: version})
	Must(t, Fails(err, apierrors.IsResourceExpired))
}

func TestGatewayReadsWhileNamespacesGo(t *testing.T) {
	g, going := shared.newGateway(t, ""), strings.Fields("a b c d e f g h i j k l")
	g.putNamespaces(t, going...)
	g.Put(t, "{apiVersion: v1, kind: Secret, metadata: {namespace: default, name: stays}}")
	secrets := g.Typed.CoreV1().Secrets(metav1.NamespaceAll)
	var gone atomic.Bool
	var readers errgroup.Group
	readers.Go(func() (err error) {
		for err == nil && !gone.Load() {
			var list *corev1.SecretList
			if list, err = secrets.List(t.Context(), metav1.ListOptions{}); err == nil {
				err = Same(len(list.Items), 1)
			}
		}
		return err
	})
	readers.Go(func() (err error) {
		for err == nil && !gone.Load() {
			var w watch.Interface
			if w, err = secrets.Watch(t.Context(), metav1.ListOptions{}); err == nil {
				w.Stop()
			}
		}
		return err
	})
	for _, name := range going {
		Must(t, g.Delete(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	for _, name := range going {
		AwaitGone[corev1.Namespace](t, g.Cluster, name)
	}
	gone.Store(true)
	Must(t, readers.Wait())
}

func TestGatewayTakesEveryForm(t *testing.T) {
	t.Parallel()
	g := shared.newGateway(t, "")
	for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf, runtime.ContentTypeYAML} {
		c := g.As(t, func(config *rest.Config) { config.ContentType, config.AcceptContentTypes = mediaType, mediaType })
		services := c.Typed.CoreV1().Services("default")
		service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "web", Annotations: map[string]string{"example.com/a": "1", "b": "2"}},
			Spec: corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "example.com"}}
		_, err := services.Create(t.Context(), service, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		Must(t, err)
		service, err = services.Create(t.Context(), service, metav1.CreateOptions{})
		Must(t, err)
		var watcher watch.Interface
		if mediaType != runtime.ContentTypeYAML {
			watcher, err = c.Typed.CoreV1().Services("").Watch(t.Context(), metav1.ListOptions{ResourceVersion: service.ResourceVersion})
			Must(t, err)
		}
		for kind, patch := range map[types.PatchType]string{
			types.MergePatchType:          `{"metadata": {"annotations": {"b": null}}}`,
			types.StrategicMergePatchType: `{"metadata": {"annotations": {"c": "3"}}}`,
			types.JSONPatchType:           `[{"op": "test", "path": "/spec/externalName", "value": "example.com"}, {"op": "copy", "from": "/metadata/namespace", "path": "/metadata/annotations/example.com~1a"}]`,
			types.ApplyYAMLPatchType:      "apiVersion: v1\nkind: Service\nmetadata: {namespace: default, name: web, annotations: {d: '4'}}",
		} {
			service, err = services.Patch(t.Context(), "web", kind, []byte(patch), metav1.PatchOptions{FieldManager: "test"})
			Must(t, err)
		}
		service, err = services.Update(t.Context(), service, metav1.UpdateOptions{})
		Must(t, errors.Join(err, Same(service.Annotations, map[string]string{"example.com/a": "default", "c": "3", "d": "4"}), g.hidesHost(service.String())))
		if watcher != nil {
			Must(t, Same((<-watcher.ResultChan()).Object.(*corev1.Service).Spec.ExternalName, "example.com"))
		}
		host := Await[corev1.Service](t, shared.Cluster, g.onHost("web"), nil)
		Must(t, errors.Join(Same(host.Annotations["c"], ""), Same(host.Spec.ExternalName, "example.com.sublet.invalid"), services.Delete(t.Context(), "web", metav1.DeleteOptions{})))
	}
	post := func(body string) error {
		return g.Typed.CoreV1().RESTClient().Post().RequestURI("/api/v1/namespaces/default/secrets?fieldValidation=Strict").SetHeader("Content-Type", runtime.ContentTypeJSON).Body([]byte(body)).Do(t.Context()).Error()
	}
	Refused(t, post(`{"metadata": {"name": "a", "name": "b"}, "colour": 1}`), `duplicate field "metadata.name"`, `unknown field "colour"`)
	Must(t, errors.Join(Fails(post(`{"metadata":`), apierrors.IsBadRequest), Fails(post(strings.Repeat("[", 1<<20)), apierrors.IsBadRequest), Fails(post(strings.Repeat(" ", 4<<20)), apierrors.IsRequestEntityTooLargeError)))
}

func TestGatewayShowsNoHostName(t *testing.T) {
	t.Parallel()
	g, long := shared.newGateway(t, ""), strings.Repeat("n", 63)
	g.putNamespaces(t, long)
	g.Put(t, "%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: %s, name: w}}", widgetCRD, long)
	g.Put(t, `
{apiVersion: v1, kind: Service, metadata: {namespace: %s, name: web}, spec: {selector: {a: b}, ports: [{port: 80}]}}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: p}, spec: {egress: [{to: [{namespaceSelector: {matchLabels: {team: a}}}]}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {namespace: %[1]s, name: web}
spec:
  serviceName: web
  selector: {matchLabels: {a: b}}
  template:
    metadata: {labels: {a: b}}
    spec:
      containers: [{name: main, image: nginx}]
      affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: x, namespaces: [%[1]s, other], namespaceSelector: {}}]}}`, long)
	g.ReadyPod(t, long+"/web-0")
	Await[appsv1.StatefulSet](t, shared.Cluster, g.onHost(long+"/web"), nil)
	Await(t, g.Cluster, long+"/web", func(endpoints *corev1.Endpoints) error { return Same(len(endpoints.Subsets), 1) })

	for _, w := range discovered(t, g.Tenant) {
		for _, accept := range []string{"", ";as=Table;v=v1;g=meta.k8s.io", ";as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"} {
			body, err := g.Typed.CoreV1().RESTClient().Get().AbsPath(strings.Replace(w.collection(), "/namespaces/default", "", 1)).SetHeader("Accept", runtime.ContentTypeJSON+accept).DoRaw(t.Context())
			Must(t, errors.Join(err, g.hidesHost(string(body))))
		}
	}
	for _, path := range []string{"/apis", "/apis/example.com/v1", "/openapi/v2", "/openapi/v3/apis/example.com/v1"} {
		body := mustGet(t, g.Cluster, path)
		Must(t, errors.Join(Contains(body, "example.com"), Holds(!strings.Contains(body, g.view.ID), "the host shows in %s", path)))
	}
	for _, err := range []error{
		g.TryApply(t.Context(), "{apiVersion: example.com/v1, kind: Widget, metadata: {name: big}, size: 11}"),
		g.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: long}}),
		g.Get(t.Context(), Key(strings.Repeat("m", 63)), &corev1.Namespace{}),
		g.Get(t.Context(), Key("none.example.com"), &extensionsv1.CustomResourceDefinition{}),
		g.TryApply(t.Context(), podYAML(long+"/x", "serviceAccountName: none")),
	} {
		Must(t, errors.Join(Holds(err != nil, "it was accepted"), g.hidesHost(fmt.Sprintf("%#v", err))))
	}

	// The tenant's own text stays, even if it looks like the host's.
	text := g.view.HostNamespace("default")
	g.Put(t, "{apiVersion: v1, kind: ConfigMap, metadata: {name: text, annotations: {namespace: %s}}, data: {namespace: %[1]s, other: default}}", text)
	stored := Await[corev1.ConfigMap](t, g.Cluster, "text", nil)
	Must(t, errors.Join(Same(stored.Annotations["namespace"], text), Same(stored.Data, map[string]string{"namespace": text, "other": "default"})))
}

func TestGatewayOwners(t *testing.T) {
	t.Parallel()
	g := shared.newGateway(t, "")
	g.Put(t, "%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}\n---\n{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: r}}", widgetCRD)
	widget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Widget"}}
	Must(t, g.Get(t.Context(), Key("w"), widget))
	owned := func(name, apiVersion, kind string, owner metav1.Object) {
		g.Put(t, "{apiVersion: v1, kind: Secret, metadata: {name: %s, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]}}", name, apiVersion, kind, owner.GetName(), owner.GetUID())
		Must(t, Same(Await[corev1.Secret](t, g.Cluster, name, nil).OwnerReferences, []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID()}}))
	}
	owned("of-role", "rbac.authorization.k8s.io/v1", "ClusterRole", Await[rbacv1.ClusterRole](t, g.Cluster, "r", nil))
	owned("of-namespace", "v1", "Namespace", Await[corev1.Namespace](t, g.Cluster, "default", nil))
	owned("of-widget", "example.com/v1", "Widget", widget)
	Must(t, g.Delete(t.Context(), widget))
	AwaitGone[corev1.Secret](t, g.Cluster, "of-widget")
	Must(t, Same(g.Names(t, &corev1.SecretList{}), []string{"default/of-namespace", "default/of-role"}))
}

func TestGatewayHostCRDs(t *testing.T) {
	t.Parallel()
	shared.Put(t, "%s", strings.ReplaceAll(widgetCRD, "example.com", "host.example.com"))
	granted, plain := shared.newGateway(t, "hostCRDs: [widgets.host.example.com]"), shared.newGateway(t, "")
	const widget = "{apiVersion: host.example.com/v1, kind: Widget, metadata: {name: w}}"
	granted.Put(t, widget)
	mustGet(t, shared.Cluster, "/apis/host.example.com/v1/namespaces/"+granted.view.HostNamespace("default")+"/widgets/w")
	Must(t, Same(granted.Names(t, &extensionsv1.CustomResourceDefinitionList{}), []string{"widgets.host.example.com"}))
	Refused(t, granted.Delete(t.Context(), Await[extensionsv1.CustomResourceDefinition](t, granted.Cluster, "widgets.host.example.com", nil)), "read-only")
	_, err := get(t, plain.Cluster, "/apis/host.example.com/v1/widgets")
	Must(t, errors.Join(Fails(err, apierrors.IsNotFound), Same(plain.Names(t, &extensionsv1.CustomResourceDefinitionList{}), nil)))
}

func TestGatewayLifeCycle(t *testing.T) {
	t.Parallel()
	w := ownWorld(t)
	g := w.newGateway(t, "")
	Refused(t, w.TryApply(t.Context(), "{apiVersion: sublet.dev/v1alpha1, kind: Tenant, metadata: {name: x}, spec: {mode: Gateway, sleep: {after: 1h}}}"), "need mode: Virtual")
	g.putNamespaces(t, "work")
	g.Put(t, "%s\n---\n{apiVersion: example.com/v1, kind: Widget, metadata: {namespace: work, name: w, finalizers: [example.com/x]}}", widgetCRD)
	g.Put(t, "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: work, name: r}}\n---\n%s", strings.ReplaceAll(strings.Replace(widgetCRD, "Namespaced", "Cluster", 1), "example.com", "example.org"))
	Must(t, w.stop())
	Refused(t, w.TryApply(t.Context(), podYAML(g.onHost("unwalled"), "")), "failed calling webhook")
	Must(t, w.serve("data"))
	Await[rbacv1.Role](t, g.Cluster, "work/r", nil)
	runPod(t, g.Tenant, "work/web")

	Must(t, w.Delete(t.Context(), &v1alpha1.Tenant{ObjectMeta: metav1.ObjectMeta{Name: g.Name}}))
	AwaitGone[v1alpha1.Tenant](t, w.Cluster, g.Name)
	for _, list := range []client.ObjectList{&corev1.NamespaceList{}, &extensionsv1.CustomResourceDefinitionList{}, &rbacv1.ClusterRoleList{}, &rbacv1.ClusterRoleBindingList{}, &v1alpha1.ClusterResourceQuotaList{}} {
		Must(t, Same(w.Names(t, list, client.MatchingLabels{v1alpha1.TenantLabel: g.Name}), nil))
	}
}
